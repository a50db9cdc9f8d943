"""From a segment as it was written to what the model gets."""

from dataclasses import dataclass, replace

from voxcpm2_talker.inputs.lexicon import Lexicon
from voxcpm2_talker.inputs.request import Request, mode_of
from voxcpm2_talker.text.language import language_of, script_of
from voxcpm2_talker.text.numbers import spell_out
from voxcpm2_talker.text.style import join_style


@dataclass(frozen=True)
class Wording:
    """What holds for all segments of a text."""

    style: str = ""  # with its brackets
    language: str | None = None  # for numbers
    script: str | None = None  # if that language is a guess: it holds for segments in this script

    def at(self, index: int, request: Request) -> "Wording":
        """A continuation may read a style aloud, and should not do so again and again."""
        is_styled = index == 0 or mode_of(request) in (None, "reference")
        return self if is_styled else replace(self, style="")

    def spoken(self, written: Request) -> str:
        """With `normalize`, this is too slow for an event loop."""
        text = written.text
        if isinstance(written.lexicon, Lexicon):  # first, so that it can say how to read a number
            text = written.lexicon.respell(text)
        if written.normalize:
            text = spell_out(text, self._language_of(written.text))
        return join_style(self.style, text)

    def _language_of(self, text: str) -> str | None:
        is_foreign = self.script and script_of(text) not in (None, self.script)
        return language_of(text) if is_foreign else self.language
