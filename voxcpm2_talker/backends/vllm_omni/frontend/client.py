"""The `EngineClient` of vllm-omni, by its public `AsyncOmni.generate`."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.exceptions import EngineDeadError
from vllm_omni.metrics.modality import observe_audio_first_packet, observe_audio_streaming_finalize

from voxcpm2_talker.backends.vllm_omni.engine.wire import engine_prompt
from voxcpm2_talker.errors import GenerationError, ReplicaLostError
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.step.plan import Prompt
from voxcpm2_talker.synthesis.client import Chunk

WORKER_GONE = "stage replica disappeared"  # vllm-omni has no class for this error


class OmniClient:
    def __init__(self, engine: Any, sample_rate: int) -> None:
        self._engine = engine
        self._sample_rate = sample_rate

    async def generate(
        self, prompt: Prompt, request_id: str, deadline: Deadline | None = None
    ) -> AsyncGenerator[Chunk, None]:
        meter = StreamMeter(self._engine.mod_metrics, self._sample_rate)
        reason = None
        try:
            async with aclosing(self._outputs(prompt, request_id, deadline)) as outputs:
                async for output in outputs:
                    chunk = _chunk(output)
                    meter.record(output, len(chunk.audio))
                    reason = chunk.finish_reason
                    if reason or len(chunk.audio):
                        yield chunk
        except Exception as error:  # vllm-omni's have no base class
            is_lost = isinstance(error, EngineDeadError) or WORKER_GONE in str(error)
            meter.abort("engine_dead" if is_lost else "error")
            raise (ReplicaLostError if is_lost else GenerationError)(str(error)) from error
        except BaseException:
            meter.abort("cancelled")
            raise
        if not reason:
            raise GenerationError("the generation was cut off")
        meter.complete()

    def _outputs(
        self, prompt: Prompt, request_id: str, deadline: Deadline | None
    ) -> AsyncGenerator[Any, None]:
        (params,) = deepcopy(self._engine.default_sampling_params_list)
        params.max_tokens = prompt.max_patches
        params.output_kind = RequestOutputKind.DELTA
        outputs: AsyncGenerator[Any, None] = self._engine.generate(
            engine_prompt(prompt, deadline),
            request_id=request_id,
            sampling_params_list=[params],
            output_modalities=["audio"],
        )
        return outputs

    async def load_adapter(self, slot: int, name: str, folder: Path) -> bool:
        replicas = await self._engine.collective_rpc("load_adapter", args=(slot, name, str(folder)))
        # Each answers with a list of its one worker's result, or with a description of an error.
        errors = [answer.get("error") for answer in replicas if isinstance(answer, dict)]
        if errors:
            raise GenerationError(f"LoRA adapter {name} could not be loaded: {errors[0]}")
        return all(is_loaded for (is_loaded,) in replicas)

    async def is_healthy(self) -> bool:
        try:
            await self._engine.check_health()
        except EngineDeadError:
            return False
        return True


def _chunk(output: Any) -> Chunk:
    """Returns an output's audio. Raises if the engine aborted it, as it does at shutdown."""
    reason = output.outputs[0].finish_reason if output.outputs else None
    if reason not in (None, "stop", "length"):
        raise GenerationError(f"the generation was cut off: {reason}")
    audio = (output.multimodal_output or {}).get("audio")
    return Chunk(np.empty(0, np.float32) if audio is None else audio.flatten().numpy(), reason)


class StreamMeter:
    """Keeps the metrics that vllm-omni's own speech route keeps for a stream."""

    def __init__(self, metrics: Any, sample_rate: int) -> None:
        self._metrics = metrics
        self._sample_rate = sample_rate
        self._began = time.time()
        self._source: dict[str, int] = {}
        self._arrivals: list[float] = []
        self._sizes: list[int] = []

    def record(self, output: Any, samples: int) -> None:
        if not samples:
            return
        now = time.time()
        if not self._source:
            self._source = {"stage_id": output.stage_id, "replica_id": output.replica_id}
            times = {"arrival_ts": self._began, "now_ts": now}
            observe_audio_first_packet(self._metrics, **self._source, **times)
        self._arrivals.append(now - self._began)
        self._sizes.append(2 * samples)  # as 16-bit PCM

    def abort(self, reason: str) -> None:
        self._metrics.inc_speech_stream_aborted(reason)

    def complete(self) -> None:
        self._metrics.inc_speech_stream_completed()
        observe_audio_streaming_finalize(
            self._metrics,
            **self._source,
            chunk_arrival_times_s=self._arrivals,
            chunk_bytes=self._sizes,
            sample_rate=self._sample_rate,
            channels=1,
        )
