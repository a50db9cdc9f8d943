"""A few requests that arrive one step apart, with every patch kept."""

import random
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from voxcpm2_talker.backends.embedded.scheduler import Scheduler
from voxcpm2_talker.cli.bench.jobs import Kind, make_job
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Options
from voxcpm2_talker.state.request_state import MIN_PATCHES
from voxcpm2_talker.step.plan import Prompt, StepResult

# (seconds of a clip, options). No take stops before MIN_PATCHES, so every run has the same batches.
CAST: tuple[tuple[float, Options], ...] = (
    (0, {}),
    (0, {"cfg_value": 1.5}),
    (1, {}),
    (0, {"inference_timesteps": 4}),
    (0, {"solver": "ab2", "cfg_interval": 2}),
    (0.6, {"ref_text": "one two "}),
)


@dataclass
class Generation:
    patches: list[Tensor] = field(default_factory=list)
    audio: list[Tensor] = field(default_factory=list)


def make_prompts(builder: PromptBuilder) -> list[Prompt]:
    rng, prompts = random.Random(0), []
    for seconds, options in CAST:
        request = make_job(Kind(4, MIN_PATCHES, seconds), rng).request()
        prompts.append(builder.build(replace(request, **options)))
    return prompts


def stranger_for(prompt: Prompt) -> Prompt:
    """Another request of the very same shape."""
    ids, is_text = prompt.token_ids.clone(), ~prompt.is_audio
    ids[is_text] = ids[is_text].roll(1)
    clips = -prompt.reference, -prompt.continuation
    return replace(
        prompt, token_ids=ids, seed=prompt.seed + 1, reference=clips[0], continuation=clips[1]
    )


@torch.inference_mode()
def run_mix(
    talker: Talker, prompts: list[Prompt], guides: list[Generation] | None = None
) -> list[Generation]:
    """Generation is chaotic, so with `guides` each request goes on from its guide's patch."""
    # No time passes for it, so that a slow run has the batches of a fast one.
    scheduler = Scheduler(talker.cache.shape, min(len(prompts), talker.max_rows), clock=lambda: 0)
    takes, waiting = [Generation() for _ in prompts], list(enumerate(prompts))
    while waiting or scheduler.has_work:
        if waiting:
            index, prompt = waiting.pop(0)
            scheduler.add(str(index), prompt)
        scheduler.update(results := talker.step(scheduler.plan()))
        for req_id, result in results.items():
            _keep(
                talker, req_id, result, takes[int(req_id)], guides[int(req_id)] if guides else None
            )
    return takes


def _keep(
    talker: Talker, req_id: str, result: StepResult, take: Generation, guide: Generation | None
) -> None:
    if result.error:
        raise GenerationError(result.error)
    if result.audio is not None:
        state = talker.registry[req_id]
        newest = state.patches[state.length - 1]
        take.patches.append(newest.clone())
        take.audio.append(result.audio)
        if guide:
            newest.copy_(guide.patches[len(take.patches) - 1])


def decibels(got: Tensor, want: Tensor) -> float:
    """Signal over error, and 200 where there is none."""
    ratio = want.double().square().sum() / (got.double() - want).square().sum()
    return float((10 * torch.log10(ratio)).nan_to_num(200).clamp(max=200))
