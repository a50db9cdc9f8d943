"""Reads a document aloud into files. A book is a plan of segments, a cache and writers."""
