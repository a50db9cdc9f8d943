"""Reads Word and PDF files."""
