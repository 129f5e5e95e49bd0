"""What runs inside the engine: loading plans, and filling masks on a budget."""
