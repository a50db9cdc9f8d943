"""Wraps the talker, checks each step's writes, and counts the rare paths."""

from unittest.mock import patch

import torch

from tests.host import assert_decoder_slots_add_up
from voxcpm2_talker.core.batch import slot_mapping


class StepChecker:
    def __init__(self, talker, reached):
        self.talker, self.reached = talker, reached
        self.model, self.cache = talker.model, talker.cache
        self.costs = talker.costs
        self.known = set()  # announced, and not yet listed as finished
        self.doomed = set()  # their next prefill writes NaN and raises

    def step(self, plan):
        before = self.cache.data.clone()
        self._note(plan)
        self.known = self.known - set(plan.finished_req_ids) | set(plan.new)
        prefiller = self.talker.prefiller
        faulty = {name: self._faulty(getattr(prefiller, name)) for name in ("run", "with_decodes")}
        with patch.multiple(prefiller, **faulty):
            results = self.talker.step(plan)
        assert results.keys() == plan.spans.keys()
        assert len(self.talker.registry) == len(self.known), "states do not add up"
        assert_decoder_slots_add_up(self.talker)
        runner = self.talker.runner
        assert not (runner.graphs.replays and runner.eager_steps), "a decode left its graph"
        self._assert_slots_add_up(plan, results, before)
        return results

    def _faulty(self, prefill):
        def run(batch):
            self.reached[f"prefill by {prefill.__name__}"] += 1
            if self.doomed.isdisjoint(entry.req_id for entry in batch.slot_mapping):
                return prefill(batch)
            self.reached["failed prefill"] += 1
            self.reached["failed prefill in a batch"] += len(batch.slot_mapping) > 1
            slots = [slot for entry in batch.slot_mapping for slot in entry.slots]
            self.cache.data[:, :, slots] = torch.nan
            raise torch.OutOfMemoryError("planted")

        return run

    def _assert_slots_add_up(self, plan, results, before):
        shape, after = self.cache.shape, self.cache.data
        entries = slot_mapping(plan.spans, shape.block_size)
        scheduled = [slot for entry in entries for slot in entry.slots]
        assert len(set(scheduled)) == len(scheduled)
        differs = (before.view(torch.int32) != after.view(torch.int32)).flatten(3).any(3)
        changed = set(differs.flatten(0, 1).any(0).nonzero().flatten().tolist())
        scratch = shape.scratch_block * shape.block_size
        assert changed <= {*scheduled, scratch}, "a slot changed that nobody was given"
        self.reached["padded batch"] += scratch in changed

    def _note(self, plan):
        seen, spans = self.reached, plan.spans
        old = [s for i in spans if i not in plan.new and (s := self.talker.registry.get(i))]
        kinds = [state.work_in(spans[state.req_id].positions) for state in old]
        blocks = [block for span in spans.values() for block in span.blocks]
        absent = self.known - set(plan.finished_req_ids) - set(spans)
        seen["mixed step"] += bool(plan.new) and "decode" in kinds
        seen["absent while another arrives"] += bool(plan.new and absent)
        seen["split prefill"] += any(not span.generates for span in spans.values())
        seen["last chunk of one position"] += any(
            kind == "prefill" and spans[state.req_id].positions.start == state.length - 1
            for state, kind in zip(old, kinds, strict=True)
        )
        paused = [kind for state, kind in zip(old, kinds, strict=True) if state.paused]
        seen["solve resumed in a batch"] += 0 < len(paused) < len(spans)
        seen["solve resumed alone"] += 0 < len(paused) == len(spans)
        seen["resumed"] += "recompute" in kinds
        seen["prefix reused"] += any(spans[req_id].positions.start for req_id in plan.new)
        seen["block shared in a step"] += len(set(blocks)) < len(blocks)
        seen["id finished and new in one step"] += bool(set(plan.new) & set(plan.finished_req_ids))
        seen["finished id never seen"] += bool(set(plan.finished_req_ids) - self.known)
        seen["idle step that releases"] += bool(plan.finished_req_ids) and not spans
