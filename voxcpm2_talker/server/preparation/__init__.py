"""Prepares an uploaded recording as a voice's clip, without delaying the server's streams."""
