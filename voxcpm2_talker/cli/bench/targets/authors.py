"""Measures the model authors' `voxcpm` package."""

import io
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from voxcpm2_talker.cli.bench.jobs import Job, as_wav
from voxcpm2_talker.cli.bench.machine import memory_in_use
from voxcpm2_talker.cli.bench.source import Source
from voxcpm2_talker.cli.bench.workload import Workload
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.model.config import DTYPES, read_config


def require_authors() -> None:
    if find_spec("voxcpm") is None:
        raise TalkerError("--authors needs their package: pip install voxcpm==2.0.3")


class Authors:
    """Runs their model at the source's sizes, with initial weights: values do not affect speed."""

    name = "voxcpm"
    batches = False

    def __init__(self, source: Source, device: torch.device, dtype: str | None) -> None:
        config = read_config(source.folder)
        as_run = replace(config, dtype=DTYPES[dtype]) if dtype else config
        self.workload: Workload | None = Workload(as_run)
        self._device = device
        self._rate = config.vae.out_sample_rate
        # The CUDA graphs of `torch.compile` belong to one thread, and each user is a new one.
        self._thread = ThreadPoolExecutor(1, "voxcpm")
        self._model = self._thread.submit(_build, source, device, dtype).result()

    def stream(self, job: Job) -> Iterator[float]:
        chunks = self._chunks(job)
        while (seconds := self._thread.submit(next, chunks, None).result()) is not None:
            yield seconds

    def _chunks(self, job: Job) -> Iterator[float]:
        options: dict[str, object] = {"min_len": job.patches, "max_len": job.patches}
        with TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):  # its own progress bar
            if job.clip is not None:
                path = Path(folder, "clip.wav")
                path.write_bytes(as_wav(job.clip))
                options["reference_wav_path"] = str(path)
            for chunk in self._model.generate_streaming(target_text=job.text, **options):
                yield chunk.numel() / self._rate

    def memory(self) -> int | None:
        return memory_in_use(self._device)


def _build(source: Source, device: torch.device, dtype: str | None) -> Any:
    from transformers import LlamaTokenizer
    from voxcpm.model.utils import get_dtype
    from voxcpm.model.voxcpm2 import VoxCPM2Model, VoxCPMConfig
    from voxcpm.modules.audiovae import AudioVAEV2

    raw = json.loads((source.folder / "config.json").read_bytes())
    config = VoxCPMConfig.model_validate(raw | ({"dtype": dtype} if dtype else {}))
    tokenizer = LlamaTokenizer.from_pretrained(source.tokenizer_folder)
    vae = AudioVAEV2(config.audio_vae_config)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # they compile only for a device that is named plain "cuda"
    model = VoxCPM2Model(config, tokenizer, vae, device=device.type).to(get_dtype(config.dtype))
    model.audio_vae.float()
    return model.to(device).eval().optimize(disable=device.type != "cuda")
