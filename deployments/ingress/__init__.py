"""The front door: keys, admission, and the relay to a model replica."""
