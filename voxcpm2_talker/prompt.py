"""Lays a request out as the model's prompt. Every host gets its lengths from here.

[reference start, clip, reference end]  [transcript] text, audio start  [clip to continue]
"""

import secrets
from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from voxcpm2_talker.audio.clips import EncodedClip, read_clip
from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.request import Request, is_blank, mode_of
from voxcpm2_talker.step import Prompt, patches_in
from voxcpm2_talker.tokenizer import AUDIO_START, REFERENCE_END, REFERENCE_START, Tokenizer

PATCH = -1  # marks a clip's patch while the ids are laid out
# Far above any real text's ratio. It lets us refuse a huge text without tokenising it.
MAX_CHARACTERS_PER_POSITION = 32


def max_characters(max_length: int) -> int:
    return MAX_CHARACTERS_PER_POSITION * max_length


class PromptBuilder:
    def __init__(self, folder: Path, max_length: int, loras: Collection[str] = ()) -> None:
        self._config = read_config(folder)
        self._max_length = max_length
        self._loras = sorted(loras)
        self.tokenizer = Tokenizer(folder)

    def build(self, request: Request) -> Prompt:
        self.check_lengths(request.text, request.ref_text, request.instructions)
        text = _with_instructions(request)
        text_ids = self.tokenizer.encode(text)
        continues = mode_of(request) in ("continuation", "ref_continuation")
        spoken = self.tokenizer.encode(f"{request.ref_text}{text}") if continues else text_ids
        return self.lay_out(request, spoken, len(text_ids))

    def lay_out(self, request: Request, spoken: list[int], text_length: int) -> Prompt:
        """`spoken` is any transcript and the text, as tokens. The text alone has `text_length`."""
        self.check_lora(request.lora)
        reference, continuation = self._clips(request)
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
            cfg_value=float(request.cfg_value),
            inference_timesteps=int(request.inference_timesteps),
            max_patches=self._max_patches(len(ids), text_length, request.max_new_tokens),
            lora=request.lora or "",
        )

    def check_lora(self, name: str | None) -> None:
        if name is not None and name not in self._loras:
            loaded = f"choose from {', '.join(self._loras)}" if self._loras else "none is loaded"
            raise RequestError(f"unknown lora {name!r:.80}: {loaded}")

    def check_lengths(self, *texts: str | None) -> None:
        limit = max_characters(self._max_length)
        if (longest := max(len(text or "") for text in texts)) > limit:
            raise self._too_long(f"it has {longest} characters, and the limit is {limit}")

    def _clips(self, request: Request) -> tuple[Tensor, Tensor]:
        """A continuation is padded on the left, so that new speech joins on to real sound."""
        none, mode = torch.empty(0), mode_of(request)
        if request.ref_audio is None:
            return none, none
        if isinstance(clip := request.ref_audio, EncodedClip):
            reference, continuation = torch.tensor(clip.reference), torch.tensor(clip.continuation)
        else:
            samples = torch.from_numpy(read_clip(clip, self._config.vae.sample_rate))
            padding = -len(samples) % self._config.samples_in
            reference, continuation = F.pad(samples, (0, padding)), F.pad(samples, (padding, 0))
        return (
            none if mode == "continuation" else reference,
            none if mode == "reference" else continuation,
        )

    def _patches(self, samples: Tensor) -> list[int]:
        return [PATCH] * patches_in(samples, self._config.samples_in)

    def _max_patches(self, prompt: int, text: int, max_new_tokens: int | None) -> int:
        """The authors' cap, 6 patches a token plus 10, bounds a take that never stops."""
        wanted = min(6 * text + 10, int(max_new_tokens or self._max_length))
        room = self._max_length - prompt
        # Speech takes at least about a patch a token, so with less room it would surely be cut.
        if room < (needed := min(wanted, text)):
            raise self._too_long(f"the prompt takes {prompt} and its speech at least {needed}")
        return min(wanted, room)

    def _too_long(self, detail: str) -> TooLongError:
        return TooLongError(
            f"the input is too long for the context of {self._max_length} positions: {detail}"
        )


def _with_instructions(request: Request) -> str:
    if request.instructions is None or is_blank(request.instructions):
        return request.text
    return f"({request.instructions.strip()}){request.text}"
