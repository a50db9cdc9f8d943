"""Trains the `demo` checkpoint. It is not part of the installed package."""
