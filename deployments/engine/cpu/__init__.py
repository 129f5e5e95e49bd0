"""Runs vLLM's official wheel on a machine with no accelerator."""
