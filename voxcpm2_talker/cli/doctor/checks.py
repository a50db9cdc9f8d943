"""The doctor's checks. Each yields findings: what was checked, the result, and the evidence."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Literal

import torch

from voxcpm2_talker.cli.doctor.mix import Generation, decibels, run_mix, same_shape_as
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.step.plan import Prompt

# "slow" means that a fast path is off, and the audio is still right
Status = Literal["ok", "slow", "stopped", "FAILED"]

# The minimum median agreement of one step, in dB. Wrong attention leaves under 10, so in int4 it
# shows only that nothing is grossly wrong.
MIN_AGREEMENT = {"float32": 60, "bfloat16": 20, "int8": 12, "int4": 8}


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str


def start_up(talker: Talker) -> Iterator[Finding]:
    """Yields the results of the comparisons with eager torch that ran at start-up."""
    packer = talker.model.packer
    for name, count in sorted(packer.used.items()):
        yield Finding(f"Matrix products by {name}", "ok", f"{count} weights match plain torch")
    for name, why in packer.rejected.items():
        yield Finding(f"Matrix products by {name}", "slow", why)
    for name, fault in talker.kernels.items():
        yield Finding(f"Kernel {name}", "slow" if fault else "ok", fault or "matches plain torch")
    for name, graphs in (("Decode", talker.runner.graphs), ("Prefill", talker.prefiller.graphs)):
        if graphs.replays:
            yield Finding(f"{name} graphs", "ok", f"{len(graphs.replays)} match eager torch")
        for stage, why in graphs.rejected.items():
            yield Finding(f"Graph {stage}", "slow", why)


def staggered(
    talker: Talker, prompts: list[Prompt], solos: list[Generation], precision: str
) -> Iterator[Finding]:
    """Compares staggered requests with `solos`, which ran alone, unquantised and eagerly."""
    mixed = run_mix(talker, prompts, solos)
    minimum = MIN_AGREEMENT[precision]
    for part in ("patches", "audio"):
        got, want = ([x for each in run for x in getattr(each, part)] for run in (mixed, solos))
        steps = list(map(decibels, got, want))
        detail = f"median {median(steps):.0f} dB, worst {min(steps):.0f} dB; {minimum} needed"
        status: Status = "ok" if median(steps) >= minimum else "FAILED"
        yield Finding(f"Staggered against solo: {part}, step by step", status, detail)
    yield _isolation(talker, prompts, solos, mixed)


def _isolation(
    talker: Talker, prompts: list[Prompt], solos: list[Generation], mixed: list[Generation]
) -> Finding:
    """Checks that a request's audio depends neither on its neighbours nor on stale cache data.

    The batches keep their shapes, so in any precision not one bit may change.
    """
    talker.cache.data.fill_(torch.nan)
    others = [
        same_shape_as(prompt) if index % 2 else prompt for index, prompt in enumerate(prompts)
    ]
    pairs = list(zip(run_mix(talker, others, solos), mixed, strict=True))[::2]
    changed = sum(not all(map(torch.equal, again.audio, first.audio)) for again, first in pairs)
    detail = f"{changed} of {len(pairs)} generations changed by any bit"
    return Finding("Other neighbours, and NaN in the cache", "FAILED" if changed else "ok", detail)
