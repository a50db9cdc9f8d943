"""Measures what each preset gains and costs, on the user's own weights and machine."""

import random
from dataclasses import asdict, dataclass, replace
from statistics import median

import torch

from voxcpm2_talker.cli.bench.figures import summarise
from voxcpm2_talker.cli.bench.jobs import Kind, make_job
from voxcpm2_talker.cli.bench.report.table import grid
from voxcpm2_talker.cli.bench.scenarios import Client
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

CONVERGED = SolverSettings("ab2", 48)  # the most steps of which only one stands still
COMPARED = SENTENCES[:4]  # no take stops before `MIN_PATCHES`, so each gives that many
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
    misheard: int | None  # None if nobody listened


class PresetMeter:
    def __init__(self, source: Source, reference: Talker, transcriber: Transcriber | None) -> None:
        """Solves some patches to convergence on `reference`, which must be unquantised."""
        self._source, self._transcriber = source, transcriber
        self._builder = PromptBuilder(source.tokenizer_folder, reference.cache.shape.max_length)
        prompts = self._prompts(COMPARED, MIN_PATCHES, CONVERGED)
        self._converged = run_mix(reference, prompts)

    def measure(self, preset: Preset, talker: Talker) -> PresetCost:
        """`talker` holds the weights in the preset's precision."""
        distance = self._distance(preset, talker)
        misheard = self._misheard(preset, talker)
        rtf, streams = self._speed(preset, talker)
        return PresetCost(preset, precision_of(talker), rtf, streams, distance, misheard)

    def _prompts(
        self, texts: tuple[str, ...], patches: int, solver: SolverSettings
    ) -> list[Prompt]:
        requests = (Request(text, seed=n, max_new_tokens=patches) for n, text in enumerate(texts))
        return [replace(self._builder.build(request), **asdict(solver)) for request in requests]

    def _distance(self, preset: Preset, talker: Talker) -> float:
        """Each patch starts from the noise and the past that the converged one had."""
        prompts = self._prompts(COMPARED, MIN_PATCHES, preset.solver)
        takes = run_mix(talker, prompts, self._converged)
        return median(map(decibels, _patches(takes), _patches(self._converged)))

    def _misheard(self, preset: Preset, talker: Talker) -> int | None:
        if self._transcriber is None:
            return None
        takes = run_mix(talker, self._prompts(SENTENCES, MAX_PATCHES, preset.solver))
        rate = talker.model.config.vae.out_sample_rate
        heard = [self._transcriber(torch.cat(take.audio).numpy(), rate) for take in takes]
        return sum(map(word_errors, SENTENCES, heard))

    def _speed(self, preset: Preset, talker: Talker) -> tuple[float, int]:
        """Returns a lone stream's RTF, and how many streams a server would then let in."""
        target = Local(self._source, talker, preset)
        clients = [Client([make_job(TIMED, random.Random(number))]) for number in range(ROUNDS)]
        rounds = [play(target, [client], lambda seconds: None) for client in clients]
        for timing in (timing for each in rounds for timing in each.timings if timing.error):
            raise GenerationError(f"a request with the preset {preset.name}: {timing.error}")
        return summarise(rounds).rtf.median, target.live_streams


def precision_of(talker: Talker) -> str:
    model = talker.model
    return model.packer.quantization or str(model.config.dtype).removeprefix("torch.")


def _patches(takes: list[Generation]) -> list[torch.Tensor]:
    return [patch for take in takes for patch in take.patches]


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
