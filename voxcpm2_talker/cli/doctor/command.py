"""Runs the checks, and prints a report that can be attached to a bug."""

import gc
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import torch

from voxcpm2_talker.backends.embedded.startup import BLOCK_SIZE, start_talker
from voxcpm2_talker.cli.bench.benchmark import Benchmark
from voxcpm2_talker.cli.bench.report.table import grid, render
from voxcpm2_talker.cli.bench.scenarios import plan
from voxcpm2_talker.cli.bench.source import RANDOM_NOTE, Source
from voxcpm2_talker.cli.bench.targets.local import Local
from voxcpm2_talker.cli.doctor.checks import Finding, staggered, start_up
from voxcpm2_talker.cli.doctor.mix import REQUESTS, Generation, make_prompts, run_mix
from voxcpm2_talker.cli.doctor.presets import (
    COMPARED,
    PresetCost,
    PresetMeter,
    precision_of,
    render_costs,
)
from voxcpm2_talker.cli.doctor.toolchain import toolchain
from voxcpm2_talker.cli.doctor.transcription import Transcriber
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.kernels.install import without_tf32
from voxcpm2_talker.machine.device import (
    cache_budget,
    pick_device,
    workspace_bytes,
)
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.presets import EXACT, Quantization, find_preset
from voxcpm2_talker.step.plan import Prompt

SOLO_CACHE = CacheShape(num_blocks=64, block_size=BLOCK_SIZE, max_length=16 * BLOCK_SIZE)
VERDICTS = {
    "FAILED": "Do not serve from this machine. Please attach this report to a bug.",
    "stopped": "It was interrupted, so some checks have not run.",
    "slow": "The audio is right, but a fast path is off. Please attach this report to a bug.",
    "ok": "Every check passed.",
}
EXIT_STATUSES = {"FAILED": 1, "stopped": 130}


def doctor(args: Namespace) -> int:
    examination = Examination(args)
    findings = []
    try:
        for finding in examination.run():
            findings.append(finding)
    except KeyboardInterrupt:
        findings.append(Finding("The run itself", "stopped", "it was interrupted"))
    except Exception as error:  # whatever it is, it belongs in the report
        findings.append(Finding("The run itself", "FAILED", f"{type(error).__name__}: {error}"))
    worst = next(status for status in VERDICTS if any(f.status == status for f in findings))
    rows = [(f.check, f.status, " ".join(f.detail.split())[:300]) for f in findings]
    parts = [
        "# voxcpm2-talker doctor",
        render(examination.benchmark.results),
        render_costs(examination.preset_costs),
        grid([("Check", "Result", "Detail"), *rows]),
        f"Verdict: {VERDICTS[worst]}",
    ]
    print("\n\n".join(filter(None, parts)).replace(f"{Path.home()}/", "~/"))
    return EXIT_STATUSES.get(worst, 0)


class Examination:
    """Runs the checks with one talker at a time, since memory may not have room for two."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._device = pick_device(args.device)
        self._quantization = EXACT.quantization(self._device.type, args.quantization)
        self._source = Source.find(args.model)
        self._model: VoxCPM2 | None = None
        self._talker: Talker | None = None
        self.preset_costs: list[PresetCost] = []
        self.benchmark = Benchmark([], 1, None, self._device)
        self._note(RANDOM_NOTE if self._source.is_random else f"model: {self._source.name}")

    def run(self) -> Iterator[Finding]:
        if self._device.type == "cuda":
            yield toolchain()
        prompts = make_prompts(PromptBuilder(self._source.tokenizer_folder, SOLO_CACHE.max_length))
        solos = self._run_alone(prompts)
        meter = self._preset_meter() if self._args.presets else None
        yield from self._check(prompts, solos)
        if meter:
            self._measure_presets(meter)

    def _measure_presets(self, meter: PresetMeter) -> None:
        for preset in map(find_preset, self._args.presets):
            _report_progress(f"Measuring the preset {preset.name}")
            quantization = preset.quantization(self._device.type, self._quantization)
            self.preset_costs.append(meter.measure(preset, self._started(quantization)))

    def _run_alone(self, prompts: list[Prompt]) -> list[Generation]:
        talker = Talker(self._loaded(None), SOLO_CACHE, 1)
        _report_progress(f"Running {len(prompts)} requests alone, eagerly")
        with without_tf32():
            return [run_mix(talker, [prompt])[0] for prompt in prompts]

    def _preset_meter(self) -> PresetMeter:
        transcriber = self._transcriber()
        _report_progress("Solving some patches to convergence")
        reference = Talker(self._loaded(None), SOLO_CACHE, len(COMPARED))
        return PresetMeter(self._source, reference, transcriber)

    def _transcriber(self) -> Transcriber | None:
        if self._source.is_random or self._args.whisper == "off":
            return None
        try:
            return Transcriber(self._args.whisper)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            self._note(f"No words were checked, since {self._args.whisper} did not load: {cause}")
            return None

    def _check(self, prompts: list[Prompt], solos: list[Generation]) -> Iterator[Finding]:
        self._loaded(self._quantization)
        began = time.perf_counter()
        talker = self._started(self._quantization)
        precision = precision_of(talker)
        took = f"{time.perf_counter() - began:.0f} s, on {self._device} in {precision}"
        yield Finding("Start-up", "ok", f"{took}, for batches of {talker.max_rows}")
        yield from start_up(talker)
        _report_progress("Running the same requests staggered")
        yield from staggered(talker, prompts, solos, precision)
        self.benchmark.scenarios = plan(["short"], self._levels)
        self.benchmark.measure(Local(self._source, talker, EXACT))
        if self.benchmark.results.failed:
            yield Finding("Benchmark", "FAILED", "a request failed; see above")

    def _loaded(self, quantization: Quantization | None) -> VoxCPM2:
        """Returns the model in this precision, after freeing one in any other."""
        if self._model is None or self._model.packer.quantization != quantization:
            self._model = self._talker = None
            gc.collect()
            self._model = self._source.load(self._device, self._args.dtype, quantization)
        return self._model

    def _started(self, quantization: Quantization | None) -> Talker:
        model = self._loaded(quantization)
        if self._talker is None:
            _report_progress("Starting the talker")
            self._levels = _levels(self._device)
            self._talker = start_talker(model, max(*self._levels, len(REQUESTS)))
        return self._talker

    def _note(self, text: str) -> None:
        self.benchmark.results.notes.append(text)


def _levels(device: torch.device) -> list[int]:
    """Returns the concurrency levels to benchmark, as far as the device's memory allows."""
    if device.type == "cpu":
        return [1, 4]
    room = cache_budget(device, 1)
    return [1, 8, *(streams for streams in (32, 128) if 2 * workspace_bytes(streams) < room)]


def _report_progress(progress: str) -> None:
    print(f"{progress}...", file=sys.stderr, flush=True)
