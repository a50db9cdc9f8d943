"""Resolves voice names to clips, for the server, the command line and Python."""

from voxcpm2_talker.voices.catalogue import Voices

__all__ = ["Voices"]
