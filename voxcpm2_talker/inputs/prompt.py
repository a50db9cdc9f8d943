"""Lays a request out as the model's prompt. Every backend gets its lengths from here.

[reference start, clip, reference end]  [transcript] text, audio start  [clip to continue]
"""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from voxcpm2_talker.errors import RequestError, TooLongError, first_names
from voxcpm2_talker.inputs.lora_version import LoraVersion
from voxcpm2_talker.inputs.prompt_clip import NO_CLIP, PromptClip
from voxcpm2_talker.inputs.request import Request, is_blank, mode_of
from voxcpm2_talker.inputs.tokenizer import AUDIO_START, REFERENCE_END, REFERENCE_START, Tokenizer
from voxcpm2_talker.inputs.transcript import join_transcript
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.presets import EXACT, Preset
from voxcpm2_talker.step.plan import Prompt, patches_in

PATCH = -1  # marks a clip's patch while the ids are laid out
# Far above any real text's ratio, so that a huge text is refused without being tokenised.
MAX_CHARACTERS_PER_POSITION = 32


def max_characters(max_length: int) -> int:
    return MAX_CHARACTERS_PER_POSITION * max_length


class PromptBuilder:
    """Builds the prompts for one checkpoint, and refuses those that do not fit its context."""

    def __init__(
        self, folder: Path, max_length: int, loras: Collection[str] = (), preset: Preset = EXACT
    ) -> None:
        self.preset = preset
        self.folder = folder
        self.config = read_config(folder)
        self.max_length = max_length
        self.loras = sorted(loras)
        self.tokenizer = Tokenizer(folder)

    def build(self, request: Request, clip: PromptClip | None = None) -> Prompt:
        """Returns the request's prompt. `clip` is its `ref_audio`, if that is read already."""
        self.check_lengths(request.text, request.ref_text, request.instructions)
        text = with_instructions(request)
        text_ids = self.tokenizer.encode(text)
        continues = mode_of(request) in ("continuation", "ref_continuation")
        spoken = text_ids
        if continues:
            spoken = self.tokenizer.encode(join_transcript(request.ref_text or "", text))
        return self.lay_out(request, spoken, len(text_ids), clip)

    def lay_out(
        self, request: Request, spoken: list[int], text_length: int, clip: PromptClip | None = None
    ) -> Prompt:
        """Returns the prompt for a request whose text is tokenised already.

        `spoken` holds the ids of any transcript and the text. `text_length` counts only the text's.
        """
        self.check_lora(request.lora)
        referred, continued = self._clips(request, clip)
        reference, continuation = referred.reference, continued.continuation
        layout = [*spoken, AUDIO_START, *self._patches(continuation)]
        if len(reference):
            layout = [REFERENCE_START, *self._patches(reference), REFERENCE_END, *layout]
        ids = torch.tensor(layout)
        return Prompt(
            token_ids=ids.clamp(min=0),
            is_audio=ids == PATCH,
            reference=reference,
            continuation=continuation,
            seed=secrets.randbits(32) if request.seed is None else int(request.seed),
            max_patches=self._max_patches(len(ids), text_length, request.max_new_tokens),
            lora=request.lora or "",
            reference_hash=referred.reference_hash,
            continuation_hash=continued.continuation_hash,
            **asdict(request.solver_settings(self.preset.solver)),
        )

    def check_lora(self, name: str | None) -> None:
        if name is not None and name not in self.loras and not isinstance(name, LoraVersion):
            raise unknown_lora(name, self.loras)

    def check_lengths(self, *texts: str | None) -> None:
        limit = max_characters(self.max_length)
        longest = max(len(text or "") for text in texts)
        if longest > limit:
            raise self._too_long(f"it has {longest} characters, and the limit is {limit}")

    def _clips(self, request: Request, clip: PromptClip | None) -> tuple[PromptClip, PromptClip]:
        """Returns the reference clip and the clip to continue. Either may be `NO_CLIP`."""
        if request.ref_audio is None:
            return NO_CLIP, NO_CLIP
        clip = clip or PromptClip.read(request.ref_audio, self.config)
        mode = mode_of(request)
        return NO_CLIP if mode == "continuation" else clip, NO_CLIP if mode == "reference" else clip

    def _patches(self, samples: Tensor) -> list[int]:
        return [PATCH] * patches_in(samples, self.config.samples_in)

    def _max_patches(self, prompt: int, text: int, max_new_tokens: int | None) -> int:
        """Returns the limit on a generation. The authors' is 6 patches a token, plus 10."""
        wanted = min(6 * text + 10, int(max_new_tokens or self.max_length))
        room = self.max_length - prompt
        # Speech takes at least about a patch a token, so with less room it would surely be cut.
        needed = min(wanted, text)
        if room < needed:
            raise self._too_long(f"the prompt takes {prompt} and its speech at least {needed}")
        return min(wanted, room)

    def _too_long(self, detail: str) -> TooLongError:
        return TooLongError(
            f"the input is too long for the context of {self.max_length} positions: {detail}"
        )


def unknown_lora(name: str, known: Sequence[str]) -> RequestError:
    choice = f"choose from {first_names(known)}" if known else "none is loaded"
    return RequestError(f"unknown lora {name!r:.80}: {choice}")


def with_instructions(request: Request) -> str:
    """Returns the text behind its instructions, in the model's form `(style)text`."""
    if request.instructions is None or is_blank(request.instructions):
        return request.text
    return f"({request.instructions.strip()}){request.text}"
