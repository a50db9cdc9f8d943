"""Times words as Whisper does: by where its alignment heads attend while it is fed the text."""

from itertools import accumulate, chain
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.errors import CheckpointError
from voxcpm2_talker.synthesis.words import Word, estimate, past_pauses, words_in

RATE = 16_000
FRAME_SECONDS = 0.02
MAX_SECONDS = 30
SMOOTHED_FRAMES = 7


def load_whisper(name: str | Path, device: str) -> tuple[Any, Any]:
    """Returns a Whisper checkpoint's processor and its model."""
    try:
        processor = WhisperProcessor.from_pretrained(name)
        model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{name} is no Whisper model: {error}") from error
    return processor, model.to(device)


class WhisperAligner:
    """An `Aligner` that asks a Whisper model."""

    def __init__(self, name: str | Path, device: str) -> None:
        self._processor, self._model = load_whisper(name, device)
        self._lock = Lock()
        self._heads = getattr(self._model.generation_config, "alignment_heads", ())
        if not self._heads:
            raise CheckpointError(f"the aligner {name} has no alignment_heads in its config")

    def __call__(self, text: str, samples: Samples, rate: int) -> list[Word]:
        """Times the words, or estimates them if Whisper has too much audio or too little."""
        words = words_in(text)
        tokenizer = self._processor.tokenizer
        ids = [tokenizer.encode(f" {word}", add_special_tokens=False) for word in words]
        frames = int(len(samples) / rate / FRAME_SECONDS)
        count = sum(map(len, ids))
        max_tokens = min(frames, self._model.config.max_target_positions) - SMOOTHED_FRAMES
        if not 0 < count < max_tokens or len(samples) > MAX_SECONDS * rate:
            return estimate(text, samples, rate)
        with self._lock:
            attention = self._attention(soxr.resample(samples, rate, RATE), [*chain(*ids)], frames)
        starts = _first_frames(attention.cpu().numpy()) * FRAME_SECONDS
        edges = starts[[0, *accumulate(map(len, ids))]].tolist()
        return past_pauses(map(Word, words, edges[:-1], edges[1:]), samples, rate)

    @torch.inference_mode()
    def _attention(self, samples: Samples, ids: list[int], frames: int) -> Tensor:
        """Returns each token's attention to each frame, as [tokens and the end, frames]."""
        model = self._model
        device = model.device
        inputs = self._processor(samples, sampling_rate=RATE, return_tensors="pt").to(device)
        model.set_attn_implementation("sdpa")
        encoded = model.model.encoder(inputs.input_features)
        prompt = self._prompt(encoded)
        model.set_attn_implementation("eager")  # the only one that gives its weights
        layers = model.model.decoder(
            torch.tensor([prompt + ids], device=device),
            encoder_hidden_states=encoded.last_hidden_state,
            output_attentions=True,
        ).cross_attentions
        weights = torch.stack([layers[layer][0, head, :, :frames] for layer, head in self._heads])
        weights = (weights - weights.mean(1, keepdim=True)) / (weights.std(1, keepdim=True) + 1e-9)
        padded = torch.nn.functional.pad(weights, [SMOOTHED_FRAMES // 2] * 2, mode="reflect")
        return padded.unfold(2, SMOOTHED_FRAMES, 1).median(3).values.mean(0)[len(prompt) - 1 :]

    def _prompt(self, encoded: object) -> list[int]:
        config = self._model.generation_config
        prompt = [config.decoder_start_token_id]
        if config.is_multilingual:
            language = self._model.detect_language(encoder_outputs=encoded)
            prompt += [int(language), config.task_to_id["transcribe"]]
        return [*prompt, config.no_timestamps_token_id]


def _first_frames(scores: NDArray[np.float32]) -> NDArray[np.intp]:
    """Gives each token a run of frames, in order, so that their scores add up to the most."""
    tokens, frames = scores.shape
    best = np.full(tokens, -np.inf)
    begins = np.zeros((frames, tokens), bool)
    best[0] = 0
    for frame in range(1, frames):
        before = np.append(-np.inf, best[:-1])
        begins[frame] = before > best
        best = np.maximum(before, best) + scores[:, frame]
    firsts = np.zeros(tokens, np.intp)
    token = tokens - 1
    for frame in range(frames - 1, 0, -1):
        if begins[frame, token]:
            firsts[token] = frame
            token -= 1
    return firsts
