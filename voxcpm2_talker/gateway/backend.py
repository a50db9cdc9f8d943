"""The server behind the gateway."""

import base64
import io
from typing import Any

import soundfile
from starlette.types import ASGIApp

from voxcpm2_talker.audio.clips import Clip, read_clip
from voxcpm2_talker.checkpoint import find_checkpoint
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.narration.narration import AHEAD
from voxcpm2_talker.omni.ref_audio import ClipFetcher


class Backend:
    def __init__(self, app: ASGIApp, engine: Any) -> None:
        model_config, seats = engine.model_config, engine.vllm_config.scheduler_config.max_num_seqs
        self.ahead = max(1, min(AHEAD, seats // 4))  # one text takes a quarter of a batch at most
        vae = read_config(find_checkpoint(model_config.model, model_config.revision)).vae
        self.app, self.rate, self._clip_rate = app, vae.out_sample_rate, vae.sample_rate
        self.clips = ClipFetcher(model_config)

    def as_ref_audio(self, clip: Clip) -> str:
        """Just the samples that the model hears, so that each piece finds it cheap to read."""
        samples, file = read_clip(clip, self._clip_rate), io.BytesIO()
        soundfile.write(file, samples, self._clip_rate, "FLOAT", format="WAV")
        return f"data:audio/wav;base64,{base64.b64encode(file.getvalue()).decode()}"
