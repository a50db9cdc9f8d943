"""Prompts in the form that vllm-omni's own talker takes, as `Omni.generate` passes them on.

Its `build_voxcpm2_prompt` sends the text's ids and the clip beside a row of placeholders, as long
as the real prompt. The scheduler has counted that row, so our layout must come out as long.
"""

import secrets
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from voxcpm2_talker.backends.vllm_omni import compat
from voxcpm2_talker.backends.vllm_omni.config.tokenizer import PlainTokenizer
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.presets import EXACT, Preset
from voxcpm2_talker.step.plan import Prompt

TEXT, TEXT_IDS, TRANSCRIPT = "text", "text_token_ids", "prompt_text"
CLIPS = ("reference_audio", "ref_audio", "prompt_audio")
OPTIONS = ("cfg_value", "inference_timesteps", "solver", "cfg_interval", "lora")
# vllm-omni adds the last three by itself.
KNOWN = {TEXT, TEXT_IDS, TRANSCRIPT, *CLIPS, *OPTIONS}
KNOWN |= {"global_request_id", "omni_final_stage_id", "meta"}


def prepare(prompt: Any, sampling_params_list: list[Any]) -> Any:
    """Makes a script's prompt ready for the worker. vllm-omni calls it in the caller's process.

    It is not told the model, so the layout and its checks are left to the worker.
    """
    prompt = {"prompt": prompt} if isinstance(prompt, str) else prompt
    if not isinstance(prompt, dict):
        return prompt
    payload = dict(prompt.get("additional_information") or {})
    if isinstance(prompt.get("prompt"), str) and "prompt_token_ids" not in prompt:
        # vLLM counts this text's tokens, and our tokenizer sees each gap as one space.
        payload[TEXT] = " ".join(prompt["prompt"].split())
        prompt = prompt | {"prompt": payload[TEXT]}
    if not is_offline(payload):
        return prompt
    # Placeholders are the same for every voice, so no cached block may answer for them.
    salt = secrets.token_hex(16)
    return prompt | {"additional_information": _plain(payload), "cache_salt": salt}


def is_offline(payload: dict[str, Any]) -> bool:
    return TEXT in payload or TEXT_IDS in payload


def _plain(value: Any) -> Any:
    """Turns arrays into lists. One inside a list would reach the worker in vLLM's encoding."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


class OfflinePrompts:
    """Builds the talker's prompts from those that scripts give to `Omni`."""

    def __init__(
        self, folder: Path, max_length: int, loras: Collection[str] = (), preset: Preset = EXACT
    ) -> None:
        self._folder = folder
        self._options = max_length, loras, preset

    @cached_property
    def _builder(self) -> PromptBuilder:
        """The prompt builder, made on first use since a server's worker needs no tokenizer."""
        return PromptBuilder(self._folder, *self._options)

    @cached_property
    def _stock_ids(self) -> Callable[[str], list[int]]:
        """Tokenises a transcript as `build_voxcpm2_prompt` did, when it counted the positions."""
        from vllm_omni.model_executor.models.voxcpm2 import voxcpm2_talker as stock

        tokenizer = PlainTokenizer.from_pretrained(self._folder)
        splits = stock.build_cjk_split_map(tokenizer)
        return lambda text: stock.split_multichar_chinese(
            tokenizer.encode(text, add_special_tokens=False), splits
        )

    def build(self, payload: dict[str, Any], length: int, params: Any) -> Prompt:
        """Returns the prompt for a payload, or raises `RequestError`.

        `length` is the number of positions that the scheduler holds.
        """
        if unknown := sorted(payload.keys() - KNOWN):
            raise RequestError(f"unknown additional_information key {unknown[0]!r:.60}")
        request = _request(payload, params)
        if TEXT_IDS in payload:
            ids = _ids(payload[TEXT_IDS])
            transcript = self._stock_ids(request.ref_text) if request.ref_text else []
            prompt = self._builder.lay_out(request, transcript + ids, len(ids))
        else:
            prompt = self._builder.build(request)
        if len(prompt) != length:
            raise RequestError(
                f"the prompt has {length} tokens, and its text and clip take {len(prompt)}; "
                "make it with build_voxcpm2_prompt"
            )
        return prompt


def _request(payload: dict[str, Any], params: Any) -> Request:
    clips = [payload[key] for key in CLIPS if key in payload]
    if len(clips) > 1:
        raise RequestError(f"a prompt takes one of {', '.join(CLIPS)}")
    transcript: Any = payload.get(TRANSCRIPT)
    if isinstance(transcript, list) and transcript:
        transcript = transcript[0]
    return Request(
        payload.get(TEXT, "given as ids"),
        ref_audio=_clip(clips[0]) if clips else None,
        ref_text=transcript,
        seed=params.seed,
        max_new_tokens=params.max_tokens,
        **{key: payload[key] for key in OPTIONS if key in payload},
    )


def _clip(value: Any) -> tuple[Any, int]:
    try:
        ((samples, rate),) = value
        return np.array(compat.clip_samples(samples), np.float32), int(rate)
    except (TypeError, ValueError, OverflowError) as error:
        raise RequestError("a clip must be given as [[samples, rate]]") from error


def _ids(value: Any) -> list[int]:
    match value:
        case [[_, *_] as ids] if all(type(i) is int and 0 <= i < 2**31 for i in ids):
            return list(ids)
    raise RequestError(f"{TEXT_IDS} must hold one list of token ids, which is not empty")
