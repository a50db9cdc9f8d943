"""Measures what each preset gains and costs, on the user's own weights and machine."""

import random
from dataclasses import asdict, dataclass, replace
from statistics import median

import torch

from voxcpm2_talker.cli.bench.figures import summarise
from voxcpm2_talker.cli.bench.jobs import Kind, make_job
from voxcpm2_talker.cli.bench.report.table import grid
from voxcpm2_talker.cli.bench.scenarios import User
from voxcpm2_talker.cli.bench.source import Source
from voxcpm2_talker.cli.bench.targets.local import Local
from voxcpm2_talker.cli.bench.traffic import play
from voxcpm2_talker.cli.doctor.mix import Generation, decibels, run_mix
from voxcpm2_talker.cli.doctor.transcription import (
    MAX_PATCHES,
    SENTENCES,
    Transcriber,
    word_errors,
    words_of,
)
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.presets import Preset
from voxcpm2_talker.solver import SolverSettings
from voxcpm2_talker.state.request_state import MIN_PATCHES
from voxcpm2_talker.step.plan import Prompt

CONVERGED = SolverSettings("ab2", 48)  # the most steps of which the solver skips only one
COMPARED = SENTENCES[:4]  # no generation stops before `MIN_PATCHES`, so each gives that many
TIMED = Kind(words=10, patches=12)
ROUNDS = 3
HEADINGS = (
    *("Preset", "Solver", "Precision", "RTF", "Live streams"),
    *("From the converged patch", "Words misheard"),
)
LEGEND = (
    "RTF is for one stream. The distance is signal over error, in the median patch: higher is "
    "nearer."
)


@dataclass(frozen=True)
class PresetCost:
    preset: Preset
    precision: str
    rtf: float
    streams: int
    decibels: float
    misheard: int | None  # None if nothing was transcribed


class PresetMeter:
    def __init__(self, source: Source, reference: Talker, transcriber: Transcriber | None) -> None:
        """Solves some patches to convergence on `reference`, which must be unquantised."""
        self._source = source
        self._transcriber = transcriber
        self._builder = PromptBuilder(source.tokenizer_folder, reference.cache.shape.max_length)
        prompts = self._prompts(COMPARED, MIN_PATCHES, CONVERGED)
        self._converged = run_mix(reference, prompts)

    def measure(self, preset: Preset, talker: Talker) -> PresetCost:
        """Returns a preset's speed and quality. `talker` must have the preset's precision."""
        distance = self._distance(preset, talker)
        misheard = self._word_errors(preset, talker)
        rtf, streams = self._speed(preset, talker)
        return PresetCost(preset, precision_of(talker), rtf, streams, distance, misheard)

    def _prompts(
        self, texts: tuple[str, ...], patches: int, solver: SolverSettings
    ) -> list[Prompt]:
        requests = (Request(text, seed=n, max_new_tokens=patches) for n, text in enumerate(texts))
        return [replace(self._builder.build(request), **asdict(solver)) for request in requests]

    def _distance(self, preset: Preset, talker: Talker) -> float:
        """Returns the median patch's agreement with the converged one, from the same inputs."""
        prompts = self._prompts(COMPARED, MIN_PATCHES, preset.solver)
        generations = run_mix(talker, prompts, self._converged)
        return median(map(decibels, _patches(generations), _patches(self._converged)))

    def _word_errors(self, preset: Preset, talker: Talker) -> int | None:
        if self._transcriber is None:
            return None
        generations = run_mix(talker, self._prompts(SENTENCES, MAX_PATCHES, preset.solver))
        rate = talker.model.config.vae.out_sample_rate
        texts = [self._transcriber(torch.cat(each.audio).numpy(), rate) for each in generations]
        return sum(map(word_errors, SENTENCES, texts))

    def _speed(self, preset: Preset, talker: Talker) -> tuple[float, int]:
        """Returns a lone stream's RTF, and how many streams a server would then admit."""
        target = Local(self._source, talker, preset)
        users = [User([make_job(TIMED, random.Random(number))]) for number in range(ROUNDS)]
        rounds = [play(target, [user], lambda seconds: None) for user in users]
        for timing in (timing for each in rounds for timing in each.timings if timing.error):
            raise GenerationError(f"a request with the preset {preset.name}: {timing.error}")
        return summarise(rounds).rtf.median, target.live_streams


def precision_of(talker: Talker) -> str:
    model = talker.model
    return model.packer.quantization or str(model.config.dtype).removeprefix("torch.")


def _patches(generations: list[Generation]) -> list[torch.Tensor]:
    return [patch for generation in generations for patch in generation.patches]


def render_costs(costs: list[PresetCost]) -> str:
    return f"{grid([HEADINGS, *map(_cells, costs)])}\n\n{LEGEND}" if costs else ""


def _cells(cost: PresetCost) -> tuple[str, ...]:
    solver = cost.preset.solver
    steps = f"{solver.solver}, {solver.inference_timesteps} steps"
    interval = f", cfg_interval {solver.cfg_interval}" if solver.cfg_interval > 1 else ""
    words = sum(len(words_of(sentence)) for sentence in SENTENCES)
    misheard = "not checked" if cost.misheard is None else f"{cost.misheard} of {words}"
    figures = f"{cost.rtf:.3g}", str(cost.streams), f"{cost.decibels:.1f} dB", misheard
    return cost.preset.name, steps + interval, cost.precision, *figures
