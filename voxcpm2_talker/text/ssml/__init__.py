"""Reads SSML: its voices, rates, sentences and replacements. `tags.py` finds the tags."""
