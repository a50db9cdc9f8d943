"""Which language's rules cut a text and spell its numbers."""

import threading
from collections.abc import Callable
from functools import cache

import regex

from voxcpm2_talker.text.tags import CODE

SAMPLE_WINDOWS, WINDOW = 20, 200
WORDS = {
    "zh": regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}"),
    "latin": regex.compile(r"\p{Latin}+"),
    "other": regex.compile(
        r"(?V1)[[\p{L}\p{M}]--[\p{Latin}\p{Han}\p{Hira}\p{Kana}\p{Inherited}]]+"
    ),
}
KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
KANA_SHARE = 0.1
# A few words fit many languages. In log-likelihood: what the model's own start with, the lead over
# English that another needs, and the lead over all others at which it is sure.
HEAD_START, OVER_ENGLISH, SURE = 2.0, 5.0, 8.0
UNDETERMINED = "und"
OF_THE_MODEL = "ar da de el es fi fr he hi id it km ko lo ms my nl no pl pt ru sv sw th tl tr vi"
HEAD_STARTS = dict.fromkeys(["en", *OF_THE_MODEL.split()], HEAD_START)
ALIASES = {"nb": "no", "fil": "tl", "cmn": "zh", "yue": "zh"}

_loading = threading.Lock()


def named(language: str | None) -> str | None:
    """The code for "de", "de-AT", "German" or "Deutsch". None for "auto", or if it is unknown."""
    if not language:
        return None
    name = language.strip().casefold().replace("_", "-")
    code = _codes().get(name) or _codes().get(name.partition("-")[0])
    return code and ALIASES.get(code, code)


@cache
def _codes() -> dict[str, str]:
    from babel import Locale

    english = {code: name for code, name in Locale("en").languages.items() if code.isalpha()}
    codes = {name.casefold(): code for code, name in english.items()} | {c: c for c in english}
    own = {Locale.parse(code).language_name: code for code in (*HEAD_STARTS, "zh", "ja")}
    return {str(name).casefold(): code for name, code in own.items()} | codes


def sample_of(text: str) -> str:
    """From all over it, so that a preface in another language does not decide."""
    if len(text) <= SAMPLE_WINDOWS * WINDOW:
        return text
    return " ".join(
        text[at : at + WINDOW] for at in range(0, len(text), len(text) // SAMPLE_WINDOWS)
    )


def script_of(text: str) -> str | None:
    counts = {script: len(word.findall(text)) for script, word in WORDS.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def language_of(text: str) -> str | None:
    """That of most of its words, if it has any."""
    if (script := script_of(sample := CODE.sub(" ", sample_of(text)))) is None:
        return None
    words = WORDS[script].findall(sample)
    if script == "zh":
        return "ja" if len(KANA.findall(sample)) > KANA_SHARE * len(words) else "zh"
    scores = {code: fit + HEAD_STARTS.get(code, 0) for code, fit in classifier()(" ".join(words))}
    best, second, *_ = sorted(scores, key=scores.__getitem__, reverse=True)
    if script != "latin":
        return best
    if scores[best] - scores["en"] < OVER_ENGLISH:
        return "en"
    return best if scores[best] - scores[second] >= SURE else UNDETERMINED


def classifier() -> Callable[[str], list[tuple[str, float]]]:
    """It takes most of a second to load, so a server asks for it before its first caller does."""
    with _loading:
        return _load()


@cache
def _load() -> Callable[[str], list[tuple[str, float]]]:
    import py3langid

    rank: Callable[[str], list[tuple[str, float]]] = py3langid.rank
    rank("")
    return rank


def load_soon() -> None:
    threading.Thread(target=lambda: (classifier(), _codes()), daemon=True).start()
