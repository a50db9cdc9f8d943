"""Reads SubRip, WebVTT and SubStation files as lines of speech with times."""
