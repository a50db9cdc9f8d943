"""The graphs of one set of buffers. A stage that has none runs eagerly."""

import logging
import math
from collections.abc import Iterable
from functools import partial

import torch

from voxcpm2_talker.cuda_graphs.buffers import Positions
from voxcpm2_talker.cuda_graphs.capture import Capture, Launch
from voxcpm2_talker.cuda_graphs.stages import Lms, Stage, run_stage
from voxcpm2_talker.cuda_graphs.timing import seconds_of
from voxcpm2_talker.cuda_graphs.verify import Probe
from voxcpm2_talker.model.kv_cache import KVCache
from voxcpm2_talker.model.voxcpm2 import VoxCPM2

logger = logging.getLogger(__name__)

TRIAL_REPLAYS = 20


class Graphs:
    def __init__(self, model: VoxCPM2, cache: KVCache, buffers: Positions) -> None:
        self._model = model
        self._cache = cache
        self.buffers = buffers
        self.replays: dict[Stage, Launch] = {}
        self.rejected: dict[Stage, str] = {}

    def launch(self, stage: Stage) -> None:
        launch = self.replays.get(stage) or self._eager(stage)
        launch()

    def run_with(self, stage: Stage, lms: Lms) -> None:
        """Runs the stage with another LM pass. That is always eager, since no graph has it."""
        run_stage(stage, self._model, self._cache, self.buffers, lms)

    def _eager(self, stage: Stage) -> Launch:
        return partial(run_stage, stage, self._model, self._cache, self.buffers)

    @torch.inference_mode()
    def capture(self, stages: Iterable[Stage], capture: Capture) -> None:
        """Captures and verifies each stage.

        One that fails or differs from eager torch stays eager.
        """
        if self._cache.in_use:
            raise RuntimeError("graphs are captured at start-up only: it overwrites the KV cache")
        self._capture = capture  # it owns the graphs' memory
        model = self._model
        probe = Probe(self.buffers, self._cache, model.config.vocab_size, len(model.adapters))
        for stage in stages:
            # After a device fault this raises too, outside the `try`, and start-up ends.
            probe.fill(stage, seed=0)
            try:
                self.replays[stage] = self._verified(stage, capture, probe)
            except RuntimeError as error:
                self.rejected[stage] = str(error)
                logger.warning("graph %s will run eagerly: %s", stage, error)

    def time_replay(self, stage: Stage, capture: Capture) -> float:
        """Returns the seconds of a trial graph's fastest replay, or infinity if capture fails."""
        try:
            replay = capture(self._eager(stage))
        except RuntimeError as error:
            logger.warning("graph %s cannot be timed: %s", stage, error)
            return math.inf
        return min(seconds_of(replay, self._model.device) for _ in range(TRIAL_REPLAYS))

    def _verified(self, stage: Stage, capture: Capture, probe: Probe) -> Launch:
        replay = capture(self._eager(stage))
        if not probe.matches(stage, replay, self._eager(stage)):
            raise RuntimeError("its replay differs from eager torch")
        return replay
