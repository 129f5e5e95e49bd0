"""Turns a grammar into a plan. These modules run only in killable processes and in the engine."""
