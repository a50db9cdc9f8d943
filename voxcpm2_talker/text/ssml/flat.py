"""Reads SSML for a route that makes one generation of a whole text."""

from functools import cache, partial

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text import language, tags
from voxcpm2_talker.text.ssml.escaping import decoded
from voxcpm2_talker.text.ssml.reader import SsmlReader


def flattened(text: str) -> str:
    """Returns the words without their tags and pauses. Refuses another voice or rate."""
    reader = SsmlReader(speed=1)
    spans = reader.read(text, cache(partial(language.language_of, tags.without(tags.MARKUP, text))))
    reader.check_no_words_are_hidden()
    if any(span.voice or span.rate != 1 for span in spans):
        raise RequestError(
            "<voice> and <prosody rate> need `voxcpm2-talker serve` and its speech route, "
            "POST /v1/audio/speech"
        )
    texts = ((tags.without(tags.BREAK, span.text), span.is_xml) for span in spans)
    words = [decoded(each) if is_xml else each for each, is_xml in texts]
    return words[0] if len(words) == 1 else " ".join(" ".join(words).split())
