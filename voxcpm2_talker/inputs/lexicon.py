"""A pronunciation lexicon, which gives words a respelling or the model's phonemes."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from voxcpm2_talker.errors import RequestError, TooLongError

MAX_ENTRIES = 5000
MAX_WORD = 100
MAX_PRONUNCIATION = 300
# More than one generation can speak. Each character may become a whole pronunciation.
MAX_TEXT = 20_000
LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"  # of the scripts that space their words


class Lexicon(Mapping[str, str]):
    """Maps words to their pronunciations. It is validated once, for all segments of a text.

    A word in lower case stands for itself in any case. One with capitals stands only for itself,
    or for itself in all capitals, so "US" leaves "us" alone.
    """

    def __init__(self, entries: object) -> None:
        if not isinstance(entries, Mapping) or len(entries) > MAX_ENTRIES:
            raise RequestError(f"lexicon must map at most {MAX_ENTRIES} words to how they are said")
        self._entries = {
            _plain(_checked(word, MAX_WORD, word)): _checked(
                spoken, MAX_PRONUNCIATION, word
            ).strip()
            for word, spoken in entries.items()
        }
        self._upper = {word.upper(): spoken for word, spoken in self._entries.items()}

    def __getitem__(self, word: str) -> str:
        return self._entries[word]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def respell(self, text: str, mark: Callable[[str], str] = str) -> str:
        """Returns the text with each listed word replaced by `mark(pronunciation)`."""
        if len(text) > MAX_TEXT:
            raise TooLongError(f"a lexicon takes segments of at most {MAX_TEXT} characters")
        text = unicodedata.normalize("NFC", text)
        parts = []
        done = 0
        for start, ends in self._candidates(text):
            for end in ends if start >= done else ():
                if spoken := self._look_up(text[start:end]):
                    parts += [text[done:start], mark(spoken)]
                    done = end
                    break
        return "".join([*parts, text[done:]])

    def _candidates(self, text: str) -> Iterator[tuple[int, list[int]]]:
        """Yields each offset at which a word may start, with its possible ends, furthest first."""
        import regex

        tokens = [t.span() for t in regex.finditer(rf"(?V1)\{{[^{{}}]*\}}|{LETTER}+|\S", text)]
        for index, (start, _) in enumerate(tokens):
            yield start, [end for _, end in tokens[index : index + self._max_tokens][::-1]]

    @cached_property
    def _max_tokens(self) -> int:
        import regex

        token = regex.compile(rf"(?V1){LETTER}+|\S")
        return max((len(token.findall(word)) for word in self._entries), default=0)

    def _look_up(self, written: str) -> str | None:
        word = _plain(written)
        return self._entries.get(word) or self._upper.get(word) or self._entries.get(word.lower())


def _plain(word: str) -> str:
    return " ".join(unicodedata.normalize("NFC", word).replace("\u2019", "'").split())


def _checked(text: object, max_length: int, word: object) -> str:
    is_text = isinstance(text, str) and text.encode(errors="ignore").decode() == text
    if not (is_text and isinstance(text, str) and len(text) <= max_length and text.strip()):
        raise RequestError(
            f"lexicon entry {word!r:.60} must be a word of 1 to {MAX_WORD} characters, "
            f"said as a text of 1 to {MAX_PRONUNCIATION}"
        )
    return text
