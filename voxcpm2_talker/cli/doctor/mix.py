"""Runs a few requests that arrive one step apart, and keeps every patch."""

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

# Each request's seconds of clip, and its options. No generation stops before MIN_PATCHES, so every
# run has the same batches.
REQUESTS: tuple[tuple[float, Options], ...] = (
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
    rng = random.Random(0)
    prompts = []
    for seconds, options in REQUESTS:
        request = make_job(Kind(4, MIN_PATCHES, seconds), rng).request()
        prompts.append(builder.build(replace(request, **options)))
    return prompts


def same_shape_as(prompt: Prompt) -> Prompt:
    """Returns a prompt of the same shape with other contents."""
    ids = prompt.token_ids.clone()
    is_text = ~prompt.is_audio
    ids[is_text] = ids[is_text].roll(1)
    clips = -prompt.reference, -prompt.continuation
    return replace(
        prompt, token_ids=ids, seed=prompt.seed + 1, reference=clips[0], continuation=clips[1]
    )


@torch.inference_mode()
def run_mix(
    talker: Talker, prompts: list[Prompt], guides: list[Generation] | None = None
) -> list[Generation]:
    """Runs the prompts staggered, and returns their patches and audio.

    Generation is chaotic, so with `guides` each step continues from the guide's patch.
    """
    # The scheduler's clock stands still, so that a slow run has the batches of a fast one.
    scheduler = Scheduler(talker.cache.shape, min(len(prompts), talker.max_rows), clock=lambda: 0)
    generations = [Generation() for _ in prompts]
    waiting = list(enumerate(prompts))
    while waiting or scheduler.has_work:
        if waiting:
            index, prompt = waiting.pop(0)
            scheduler.add(str(index), prompt)
        results = talker.step(scheduler.plan())
        scheduler.update(results)
        for req_id, result in results.items():
            guide = guides[int(req_id)] if guides else None
            _record(talker, req_id, result, generations[int(req_id)], guide)
    return generations


def _record(
    talker: Talker,
    req_id: str,
    result: StepResult,
    generation: Generation,
    guide: Generation | None,
) -> None:
    if result.error:
        raise GenerationError(result.error)
    if result.audio is not None:
        state = talker.registry[req_id]
        newest = state.patches[state.length - 1]
        generation.patches.append(newest.clone())
        generation.audio.append(result.audio)
        if guide:
            newest.copy_(guide.patches[len(generation.patches) - 1])


def decibels(got: Tensor, want: Tensor) -> float:
    """Returns the ratio of signal to error in dB, or 200 if there is no error."""
    ratio = want.double().square().sum() / (got.double() - want).square().sum()
    return float((10 * torch.log10(ratio)).nan_to_num(200).clamp(max=200))
