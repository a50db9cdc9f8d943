"""Our worker with the original fault planted: a running request's state goes missing."""

from voxcpm2_talker.omni.worker import TalkerWorker

LOST_IN_DECODE, LOST_IN_PREFILL = 666, 667  # the victims' seeds


class FaultyWorker(TalkerWorker):
    def execute_model(self, scheduler_output):
        registry = self.talker.registry
        for state in filter(None, map(registry.get, scheduler_output.spans)):
            if (state.prompt.seed, state.generated) in ((LOST_IN_DECODE, 2), (LOST_IN_PREFILL, 0)):
                registry.release([state.req_id])
        return super().execute_model(scheduler_output)
