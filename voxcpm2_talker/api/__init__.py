"""The Python API: `Engine`, `AsyncEngine`, and what they return."""
