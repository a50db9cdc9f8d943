"""Adds and finds the watermark of Resemble AI's Perth."""
