"""Chooses each weight's precision and matrix product on a CPU."""
