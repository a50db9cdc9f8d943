"""Holds a session's text while it arrives, and decides when each passage is spoken."""
