"""The Python API: `Engine`, and what it returns."""
