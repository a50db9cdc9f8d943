"""Reads Markdown as prose."""
