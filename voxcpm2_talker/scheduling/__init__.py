"""Decides which requests are admitted and which run in each step, for both engines."""
