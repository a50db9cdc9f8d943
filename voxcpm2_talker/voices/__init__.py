"""Resolves voice names to clips, for the server, the command line and Python."""

from voxcpm2_talker.voices.catalogue import Voices
from voxcpm2_talker.voices.mapped import announce_voices

__all__ = ["Voices", "announce_voices"]
