"""Measurements, each a module to run with `python -m`. docs/performance.md has their commands and results."""
