"""Our worker with faults planted. A request's seed chooses its fault."""

import math

from e2e.tight.faults import FAILS_IN_PREFILL, LOST_IN_DECODE, LOST_IN_PREFILL, NAN_IN_PREFILL
from voxcpm2_talker.backends.vllm_omni.engine.worker import TalkerWorker


class FaultyWorker(TalkerWorker):
    def initialize_from_config(self, config):
        super().initialize_from_config(config)
        prefiller = self.talker.prefiller
        self._prefill, prefiller.run = prefiller.run, self._faulty_prefill
        self._with_decodes, prefiller.with_decodes = prefiller.with_decodes, self._victims_apart

    def _victims_apart(self, batch):
        """Sends a victim's rows to a pass of their own, where its fault is planted."""
        states = self.talker.registry.among(entry.req_id for entry in batch.slot_mapping)
        if any(state.prompt.seed in (FAILS_IN_PREFILL, NAN_IN_PREFILL) for state in states):
            raise RuntimeError("planted")
        return self._with_decodes(batch)

    def _faulty_prefill(self, batch):
        self._prefill(batch)
        for entry in batch.slot_mapping:
            seed = self.talker.registry[entry.req_id].prompt.seed
            if seed in (FAILS_IN_PREFILL, NAN_IN_PREFILL):
                self.talker.cache.data[:, :, entry.slots] = math.nan
            if seed == FAILS_IN_PREFILL:
                raise RuntimeError("planted")

    def execute_model(self, scheduler_output):
        registry = self.talker.registry
        for state in registry.among(scheduler_output.spans):
            if (state.prompt.seed, state.generated) in ((LOST_IN_DECODE, 2), (LOST_IN_PREFILL, 0)):
                registry.release([state.req_id])
        return super().execute_model(scheduler_output)
