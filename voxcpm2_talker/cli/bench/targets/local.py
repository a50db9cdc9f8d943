"""Measures our talker in this process."""

from collections.abc import Iterator
from dataclasses import replace

from voxcpm2_talker.backends.embedded.loop import Loop
from voxcpm2_talker.cli.bench.jobs import Job
from voxcpm2_talker.cli.bench.machine import memory_in_use
from voxcpm2_talker.cli.bench.source import Source
from voxcpm2_talker.cli.bench.workload import Workload
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.presets import EXACT, Preset
from voxcpm2_talker.scheduling.costs import SolverWork
from voxcpm2_talker.scheduling.live_stream import LiveStream


class Local:
    batches = True

    def __init__(self, source: Source, talker: Talker, preset: Preset) -> None:
        model = talker.model
        max_length = talker.cache.shape.max_length
        self.name = "voxcpm2-talker" if preset is EXACT else f"voxcpm2-talker, {preset.name}"
        self.workload: Workload | None = Workload(
            model.config, model.packer.quantization, preset.solver
        )
        self._device = model.device
        self._rate = model.config.vae.out_sample_rate
        self._prompts = PromptBuilder(source.tokenizer_folder, max_length, preset=preset)
        self._loop = Loop(talker, talker.max_rows)

    @property
    def live_streams(self) -> int:
        """Returns how many streams a server would admit, judged by the steps run so far."""
        work = SolverWork.of(self._prompts.preset.solver)
        return replace(self._loop.capacity, usual=work).streams

    def stream(self, job: Job) -> Iterator[float]:
        prompt = self._prompts.build(job.request())
        deadline = LiveStream().deadline(0, 0, 0)
        for result in self._loop.stream(prompt, deadline):
            if result.audio is None:
                raise GenerationError(result.error)
            yield len(result.audio) / self._rate

    def memory(self) -> int | None:
        return memory_in_use(self._device)
