"""Our talker in this process, as a target."""

from collections.abc import Iterator

from voxcpm2_talker.cli.bench.jobs import Job
from voxcpm2_talker.cli.bench.machine import memory_in_use
from voxcpm2_talker.cli.bench.source import Source
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.engine.loop import Loop
from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.scheduling.listener import Listener


class Local:
    name = "voxcpm2-talker"
    batches = True

    def __init__(self, source: Source, talker: Talker, max_running: int) -> None:
        self.config: ModelConfig | None = talker.model.config
        self._device, self._rate = talker.model.device, talker.model.config.vae.out_sample_rate
        self._prompts = PromptBuilder(source.tokenizer_folder, talker.cache.shape.max_length)
        self._loop = Loop(talker, max_running)

    def stream(self, job: Job) -> Iterator[float]:
        prompt, deadline = self._prompts.build(job.request()), Listener().deadline(0, 0, 0)
        for result in self._loop.stream(prompt, deadline):
            if result.audio is None:
                raise GenerationError(result.error)
            yield len(result.audio) / self._rate

    def memory(self) -> int | None:
        return memory_in_use(self._device)
