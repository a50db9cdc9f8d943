"""Reads a Word file (.docx)."""
