"""Spells out numbers and dates with wetext, as the authors' package does."""

from importlib.util import find_spec

import regex

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.text.cutting import cut
from voxcpm2_talker.text.tags import CODE

MAX_CHARACTERS = 20_000  # more than one take can speak, and seconds of work
SCRIPTS = {
    "en": regex.compile(r"\p{Latin}+"),
    "zh": regex.compile(r"\p{Han}"),
    "other": regex.compile(r"(?V1)[\p{L}--\p{Latin}--\p{Han}]+"),
}
KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
# wetext would put a backslash before a quote or a backslash, and spell the tone in {ni3}.
LEFT_ALONE = regex.compile(rf'(\s*(?:{CODE.pattern}|["\\])\s*)')


def check_installed() -> None:
    if find_spec("wetext") is None:
        raise RequestError("normalize needs wetext, which is not installed: pip install wetext")


def language_of(text: str) -> str | None:
    """By its main script, if it has letters."""
    if KANA.search(text):
        return "ja"
    words = {language: len(script.findall(text)) for language, script in SCRIPTS.items()}
    return max(words, key=words.__getitem__) if any(words.values()) else None


def spell_out(text: str, usual_language: str | None) -> str:
    if len(text) > MAX_CHARACTERS:
        raise TooLongError(f"normalize takes segments of at most {MAX_CHARACTERS} characters")
    language = language_of(text) or usual_language or "en"
    if language == "other" or not any(map(str.isdecimal, text)):
        return text
    return " ".join(_spelled_between(LEFT_ALONE.split(part), language) for part in cut(text))


def _spelled_between(parts: list[str], language: str) -> str:
    """Every second part is one to leave alone."""
    parts[::2] = [
        part.replace(part.strip(), _spelled(part.strip(), language)) for part in parts[::2]
    ]
    return "".join(parts)


def _spelled(text: str, language: str) -> str:
    from wetext import Normalizer

    if not any(map(str.isdecimal, text)):
        return text
    try:
        return str(Normalizer(lang=language, operator="tn").normalize(text)) or text
    except Exception:  # its grammar rejects some texts, which the model can still read as they are
        return text
