"""Finds where sentences end, with sentencex."""

from collections.abc import Iterator

import regex

from voxcpm2_talker.text.pacing import pace

# sentencex holds the GIL for a time that grows with the square of a text's length.
WINDOW = 2000
MARGIN = 100
# sentencex would end a sentence in "Dr. Who", or with the number of a list's next item.
TITLES = "Dr Dra Dott Mr Mrs Ms Prof Mme Mlle Sr Sra Srta Sig Gen Col Capt Sgt Lt Rev Sen Gov"
LIST_NUMBER = r"(?<=(?:^|[\n\p{STerm}:])\s{0,4})[0-9]{1,3}"
NO_ENDING = regex.compile(rf"(?:\b\L<titles>|{LIST_NUMBER})\.$", titles=TITLES.split())


def sentence_ends(text: str, language: str) -> Iterator[int]:
    """Yields the offset just past each sentence's last mark."""
    start = 0
    while start + WINDOW < len(text):
        pace()
        # Near the window's edge, sentencex cannot see what follows a full stop.
        found = _ends(text[start : start + WINDOW], language)
        ends = [start + end for end in found if end < WINDOW - MARGIN]
        yield from ends
        start = ends[-1] if ends else start + WINDOW - 2 * MARGIN
    yield from (start + end for end in _ends(text[start:], language))


def _ends(text: str, language: str) -> Iterator[int]:
    """Yields the ends in one window. The language picks the abbreviations, not the full stops."""
    import sentencex  # imported late, since a short text does not need it

    end = 0
    for sentence in filter(None, map(str.strip, sentencex.segment(language, text))):
        start = text.find(sentence, end)
        if start >= 0:
            end = start + len(sentence)
            if not NO_ENDING.search(text, max(start, end - 6), end):
                yield end
