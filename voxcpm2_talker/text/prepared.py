"""A segment's text, with all that is needed to turn it into the model's input."""

from dataclasses import dataclass

from voxcpm2_talker.inputs.lexicon import Lexicon
from voxcpm2_talker.inputs.request import Request, mode_of
from voxcpm2_talker.text.cartesia import in_the_models_codes
from voxcpm2_talker.text.language import language_of, with_region, writing_system_of
from voxcpm2_talker.text.numbers import spell_out
from voxcpm2_talker.text.style import join_style


@dataclass(frozen=True)
class PreparedText:
    written: str
    style: str = ""  # of the whole text, with its brackets
    language: str | None = None  # for numbers
    script: str | None = None  # if that language is a guess: it holds for segments in this script
    voice: str | None = None  # from a <voice> tag
    rate: float = 1  # from <prosody> tags. It multiplies the request's speed
    is_cartesia: bool = False  # it may hold Cartesia's phonemes and sounds

    def spoken(self, request: Request, is_first: bool = True) -> str:
        """Returns the model's input. With `normalize`, this is too slow for an event loop.

        A continuation may read a style aloud, so only its first segment gets the style.
        """
        text = in_the_models_codes(self.written) if self.is_cartesia else self.written
        if isinstance(request.lexicon, Lexicon):  # first, so that it can say how to read a number
            text = request.lexicon.respell(text)
        if request.normalize:
            text = spell_out(text, with_region(self._language(), request.language))
        is_styled = is_first or mode_of(request) in (None, "reference")
        return join_style(self.style if is_styled else "", text)

    def _language(self) -> str | None:
        is_foreign = self.script and writing_system_of(self.written) not in (None, self.script)
        return language_of(self.written) if is_foreign else self.language
