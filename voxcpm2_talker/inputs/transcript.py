"""Joins a clip's transcript to the text that continues it."""

import regex

# A letter, digit or accent of a script that puts spaces between words. Unicode's line-breaking
# classes name the others: ideographs and kana, and the scripts of South-East Asia.
IN_A_WORD = r"[[\p{L}\p{M}\p{N}]--[\p{lb=ID}\p{lb=CJ}\p{lb=NS}\p{lb=SA}\p{Tibetan}]]"
WORD_END = regex.compile(rf"(?rV1){IN_A_WORD}\p{{Cf}}*")
WORD_START = regex.compile(rf"(?V1)\p{{Cf}}*{IN_A_WORD}")


def join_transcript(transcript: str, text: str) -> str:
    """Joins the two as the authors do, but with a space where two words would become one."""
    needs_space = WORD_END.match(transcript) and WORD_START.match(text)
    return f"{transcript} {text}" if needs_space else transcript + text
