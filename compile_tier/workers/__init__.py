"""Killable processes, and the fair order in which they take jobs."""
