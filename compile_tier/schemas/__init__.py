"""JSON Schemas: read once, rewritten for each grammar engine, and checked when a reply ends."""
