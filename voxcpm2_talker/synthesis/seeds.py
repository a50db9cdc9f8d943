"""The seed of each segment of a text."""

from voxcpm2_talker.synthesis.fingerprint import digest


def segment_seed(seed: int, text: str, occurrence: int, attempt: int = 0) -> int:
    """Derives a segment's seed from its text, so that an edit elsewhere does not change it.

    `occurrence` counts the earlier segments with the same text, so a repeated sentence does not
    sound the same twice. The names of a book's parts depend on this formula.
    """
    return int(digest(seed, text, occurrence, attempt)[:8], 16)
