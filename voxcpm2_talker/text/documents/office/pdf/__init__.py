"""Rebuilds the prose of a PDF from the characters on its pages."""
