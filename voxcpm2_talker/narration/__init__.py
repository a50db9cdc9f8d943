"""Text of any length, spoken piece by piece in one voice. Every host drives the same class."""

from voxcpm2_talker.narration.narration import Chunk, Narration, pieces_of
from voxcpm2_talker.narration.piece import Piece

__all__ = ["Chunk", "Narration", "Piece", "pieces_of"]
