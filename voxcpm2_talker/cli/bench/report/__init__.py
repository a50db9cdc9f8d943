"""Presents a benchmark's results as JSON, as a table and as a picture."""
