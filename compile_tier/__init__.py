"""From a grammar to a plan for enforcing it: compiling, scheduling and caching."""
