"""Compares a model's output with the authors' `voxcpm` package: `python -m accept.parity MODEL`.

Generation is chaotic, so their model goes on from our patches, and each next one is compared.
Our requests run as they are served: staggered in one batch, with kernels and graphs.
"""

import gc
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from accept.run import CANNOT_RUN
from voxcpm2_talker.backends.embedded.startup import start_talker
from voxcpm2_talker.cli.bench.report.table import grid
from voxcpm2_talker.cli.doctor.checks import MIN_AGREEMENT
from voxcpm2_talker.cli.doctor.mix import Generation, decibels, run_mix
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, find_checkpoint, load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Options, Request
from voxcpm2_talker.machine.device import pick_device
from voxcpm2_talker.model.config import read_config

TEXT = "The next train from the north is delayed, please wait here."
PATCHES = 8
MIN_AUDIO = 50  # dB. Both decode the same patches, and a GPU's TF32 alone leaves about 60
HEADINGS = ("Request", "Patches, ours and theirs", "Median, worst (dB)", "Audio (dB)", "Result")
CLIP = str(DEMO_FOLDER / "low_voice.wav")
CLIP_TEXT = "one two "
# name -> (our options, the authors' arguments)
CASES: dict[str, tuple[Options, dict[str, str]]] = {
    "plain": ({}, {}),
    "reference": ({"ref_audio": CLIP}, {"reference_wav_path": CLIP}),
    "continuation": (
        {"ref_audio": CLIP, "ref_text": CLIP_TEXT},
        {"prompt_wav_path": CLIP, "prompt_text": CLIP_TEXT},
    ),
}


def main(model: str) -> int:
    try:
        from voxcpm.model.voxcpm2 import VoxCPM2Model
    except ImportError as error:
        print(f"Parity needs the authors' package, `pip install voxcpm==2.0.3`: {error}.")
        return CANNOT_RUN
    folder = find_checkpoint(model)
    device = pick_device()
    ours = _our_generations(folder, device)
    gc.collect()  # a small card holds one model at a time
    with redirect_stdout(sys.stderr):
        authors = VoxCPM2Model.from_local(str(folder), optimize=False, device=device.type)
        theirs = [
            _their_generation(authors, seed, case, ours[seed]) for seed, case in enumerate(CASES)
        ]
    min_db = MIN_AGREEMENT[str(read_config(folder).dtype).removeprefix("torch.")]
    rows = [_compare(*each, min_db) for each in zip(CASES, ours, theirs, strict=True)]
    print(f"On {device}. The median patch needs {min_db} dB, and the audio {MIN_AUDIO} dB.\n")
    print(grid([HEADINGS, *rows]))
    return int(any(row[-1] != "ok" for row in rows))


def _our_generations(folder: Path, device: torch.device) -> list[Generation]:
    talker = start_talker(load_checkpoint(folder, device, None), len(CASES))
    builder = PromptBuilder(folder, talker.cache.shape.max_length)
    requests = [
        replace(Request(TEXT, seed=seed, max_new_tokens=PATCHES), **options)
        for seed, (options, _) in enumerate(CASES.values())
    ]
    return run_mix(talker, list(map(builder.build, requests)))


def _their_generation(authors: Any, seed: int, case: str, guide: Generation) -> Generation:
    patches: list[Tensor] = []
    random = torch.Generator().manual_seed(seed)
    randn = torch.randn
    past = iter(guide.patches)

    def our_noise(size: tuple[int, ...], **placing: Any) -> Tensor:
        """Draws our noise, since theirs would depend on the device and the dtype."""
        noise: Tensor = randn(size, generator=random).to(**placing)
        return noise

    def swap(module: object, inputs: object, made: Tensor) -> Tensor:
        patches.append(made[0].T.float().cpu())
        return next(past, patches[-1]).T[None].to(made)

    exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    with exact, patch("torch.randn", our_noise), authors.feat_decoder.register_forward_hook(swap):
        audio = authors.generate(target_text=TEXT, max_len=PATCHES, **CASES[case][1])
    return Generation(patches, [audio[0].float().cpu()])


def _compare(case: str, ours: Generation, theirs: Generation, min_db: int) -> tuple[str, ...]:
    lengths = f"{len(ours.patches)}, {len(theirs.patches)}"
    steps = list(map(decibels, ours.patches, theirs.patches))
    agreement = f"{median(steps):.0f}, {min(steps):.0f}"
    if len(ours.patches) != len(theirs.patches):
        return case, lengths, agreement, "-", "FAILED"
    audio = decibels(torch.cat(ours.audio), torch.cat(theirs.audio))
    result = "ok" if median(steps) >= min_db and audio >= MIN_AUDIO else "FAILED"
    return case, lengths, agreement, f"{audio:.0f}", result


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
