"""Checks that programs written from the user docs of release 7f8859c still work."""
