"""Identifies a text's language, whose rules cut the text and spell its numbers."""

import threading
from collections.abc import Callable
from functools import cache

import regex

from voxcpm2_talker.text.tags import CODE

SAMPLE_WINDOWS = 20
WINDOW = 200  # characters
WORDS = {
    "zh": regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}"),
    "latin": regex.compile(r"\p{Latin}+"),
    "other": regex.compile(
        r"(?V1)[[\p{L}\p{M}]--[\p{Latin}\p{Han}\p{Hira}\p{Kana}\p{Inherited}]]+"
    ),
}
KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
HAN = regex.compile(r"\p{Han}")
KANA_SHARE = 0.1
# A few words fit many languages, so these three, in log-likelihood, bias the choice.
PRIOR = 2.0  # added for each language that the model speaks
MIN_LEAD_OVER_ENGLISH = 5.0
MIN_LEAD_OVER_OTHERS = 8.0
UNDETERMINED = "und"
SUPPORTED = "ar da de el es fi fr he hi id it km ko lo ms my nl no pl pt ru sv sw th tl tr vi"
PRIORS = dict.fromkeys(["en", *SUPPORTED.split()], PRIOR)
ALIASES = {"nb": "no", "fil": "tl", "cmn": "zh", "yue": "zh"}
REGION = regex.compile(r"[-_]([A-Za-z]{2})(?![A-Za-z])")

_loading = threading.Lock()


def named(language: str | None) -> str | None:
    """Returns the code for a name such as "de-AT" or "German". None if "auto" or unknown."""
    if not language:
        return None
    name = language.strip().casefold().replace("_", "-")
    code = _codes().get(name) or _codes().get(name.partition("-")[0])
    return code and ALIASES.get(code, code)


def with_region(code: str | None, language: str | None) -> str | None:
    """Returns `code` with the region that `language` names for it, such as "pt-PT"."""
    region = REGION.search((language or "").strip())
    return f"{code}-{region[1].upper()}" if code and region and named(language) == code else code


@cache
def _codes() -> dict[str, str]:
    from babel import Locale

    english = {code: name for code, name in Locale("en").languages.items() if code.isalpha()}
    codes = {name.casefold(): code for code, name in english.items()} | {c: c for c in english}
    own = {Locale.parse(code).language_name: code for code in (*PRIORS, "zh", "ja")}
    return {str(name).casefold(): code for name, code in own.items()} | codes


def sample_of(text: str) -> str:
    """Returns excerpts from all over the text, so that a foreign preface does not decide."""
    if len(text) <= SAMPLE_WINDOWS * WINDOW:
        return text
    return " ".join(
        text[at : at + WINDOW] for at in range(0, len(text), len(text) // SAMPLE_WINDOWS)
    )


def writing_system_of(text: str) -> str | None:
    """Returns the writing system of most of the words, as a key of `WORDS`, or None."""
    counts = {script: len(word.findall(text)) for script, word in WORDS.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def language_of(text: str) -> str | None:
    """Returns the language code of most of the text's words, or None if it has no words."""
    sample = CODE.sub(" ", sample_of(text))
    script = writing_system_of(sample)
    if script is None:
        return None
    words = WORDS[script].findall(sample)
    if script == "zh":
        return "ja" if _is_japanese(sample, len(words)) else "zh"
    scores = {code: fit + PRIORS.get(code, 0) for code, fit in _classifier()(" ".join(words))}
    best, second, *_ = sorted(scores, key=scores.__getitem__, reverse=True)
    if script != "latin":
        return best
    if scores[best] - scores["en"] < MIN_LEAD_OVER_ENGLISH:
        return "en"
    return best if scores[best] - scores[second] >= MIN_LEAD_OVER_OTHERS else UNDETERMINED


def _is_japanese(sample: str, word_count: int) -> bool:
    """Whether there are enough kana, or characters such as 円 that Chinese does not use."""
    if len(KANA.findall(sample)) > KANA_SHARE * word_count:
        return True
    lead = 0
    for character in set(HAN.findall(sample)):
        in_japanese = bool(character.encode("shift_jis", "ignore"))
        in_chinese = any(character.encode(charset, "ignore") for charset in ("gb2312", "big5"))
        lead += in_japanese - in_chinese
    return lead > 0


def _classifier() -> Callable[[str], list[tuple[str, float]]]:
    """Returns the language classifier, which only one thread loads."""
    with _loading:
        return _load()


@cache
def _load() -> Callable[[str], list[tuple[str, float]]]:
    import py3langid

    rank: Callable[[str], list[tuple[str, float]]] = py3langid.rank
    rank("")
    return rank


def preload() -> None:
    """Loads the classifier in the background, or the first request waits most of a second."""
    threading.Thread(target=lambda: (_classifier(), _codes()), daemon=True).start()
