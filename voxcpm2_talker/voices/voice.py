"""A voice as a clip, its transcript and an adapter, and how it is applied to a request."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from voxcpm2_talker.audio.clips import Clip
    from voxcpm2_talker.inputs.request import Mode, Request

DEFAULT_VOICE = "default"  # no clip: the model picks a voice, or designs one from `instructions`


@dataclass(frozen=True)
class Voice:
    clip: Clip | None = None
    transcript: str | None = None
    mode: Mode | None = None  # for a request that says nothing of how the clip is to be used
    lora: str | None = None
    is_private: bool = False

    def apply_to(self, request: Request) -> Request:
        """Returns the request with this voice instead of a name. Its own fields take precedence."""
        from voxcpm2_talker.inputs.request import is_blank

        lora = self.lora_for(request.lora)
        if request.ref_audio is not None:
            return replace(request, voice=None, lora=lora)
        is_plain = request.ref_text is None and is_blank(request.instructions)
        transcript = _with_word_break(self.transcript)
        return replace(
            request,
            voice=None,
            lora=lora,
            ref_audio=self.clip,
            ref_text=transcript if request.ref_text is None else request.ref_text,
            mode=request.mode or (self.mode if is_plain else None),
        )

    def lora_for(self, requested: str | None) -> str | None:
        """Returns the adapter that speaks a request whose own `lora` is `requested`."""
        return self.lora if requested is None else requested


def _with_word_break(transcript: str | None) -> str | None:
    """Adds a space to a transcript that ends in a word.

    Stores strip a transcript, and its last word must not run into the text's first.
    """
    last = (transcript or " ")[-1]
    is_in_a_word = unicodedata.category(last)[0] in "LMN"
    is_chinese_or_japanese = unicodedata.name(last, "").startswith(("CJK", "HIRAGANA", "KATAKANA"))
    return f"{transcript} " if is_in_a_word and not is_chinese_or_japanese else transcript


def key_of(name: str | None) -> str:
    """Returns the key that a name is looked up by. Names have no case, as in vllm-omni's store."""
    return (name or DEFAULT_VOICE).lower()
