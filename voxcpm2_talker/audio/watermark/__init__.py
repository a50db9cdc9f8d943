"""Adds and finds the inaudible mark of Resemble AI's Perth."""
