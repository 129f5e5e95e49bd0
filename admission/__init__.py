"""What a request must satisfy before anything is spent on it."""
