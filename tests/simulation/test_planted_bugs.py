"""The simulation must catch each of these, or its passing would mean little."""

from dataclasses import replace

import pytest
import torch

from tests.simulation.sharing_host import SharingHost
from voxcpm2_talker.core import clip_encoder
from voxcpm2_talker.core.ledger import Ledger
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.cuda_graphs import staging
from voxcpm2_talker.cuda_graphs.decoder_pool import DecoderPool
from voxcpm2_talker.state.registry import Registry
from voxcpm2_talker.state.request_state import RequestState


def wrap(monkeypatch, owner, name, wrapper):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def the_original_fault(monkeypatch):
    """A prefill evicts the states that are not in its batch, and they come back empty."""

    def step(original, talker, plan):
        absent = set(talker.registry) - plan.spans.keys() if plan.new else ()
        for req_id in absent:
            prompt = talker.registry[req_id].prompt
            talker.registry.release([req_id])
            talker.registry.add(talker.clip_encoder.new_state(req_id, prompt))
        return original(talker, plan)

    wrap(monkeypatch, Talker, "step", step)


def an_idle_step_releases_nothing(monkeypatch):
    wrap(monkeypatch, Talker, "step", lambda step, self, plan: plan.spans and step(self, plan))


def an_unknown_finished_id_evicts_everyone(monkeypatch):
    def release(original, registry, ids):
        original(registry, ids if all(map(registry.get, ids)) else list(registry))

    wrap(monkeypatch, Registry, "release", release)


def audio_is_a_view_of_the_graphs_buffer(monkeypatch):
    def read(original, self, count):
        pairs = zip(original(self, count), self.buffers.audio, strict=False)
        return [replace(new, audio=row) for new, row in pairs]

    wrap(monkeypatch, staging.DecodeStaging, "read", read)


def padding_writes_to_slot_zero(monkeypatch):
    wrap(monkeypatch, staging, "_write", lambda write, *args: write(*args[:3]))


def a_buffer_keeps_the_last_batchs_value(monkeypatch):
    def load(original, self, rows, size):
        cfg_value = self.buffers.solver_settings[:, 0]
        stale = cfg_value.clone()
        original(self, rows, size)
        cfg_value.copy_(torch.where(stale > 0, stale, cfg_value))

    wrap(monkeypatch, staging.DecodeStaging, "load", load)


def a_recompute_draws_new_noise(monkeypatch):
    def inputs(original, state, positions):
        if state.generated and len(positions) > 1:
            state.noise.advance()
        return original(state, positions)

    wrap(monkeypatch, RequestState, "inputs", inputs)


def a_decoder_slot_is_handed_on_as_it_was(monkeypatch):
    def add(original, pool, owner):
        before = pool.data.nan_to_num()
        original(pool, owner)
        pool.data[: len(before)] = before

    wrap(monkeypatch, DecoderPool, "add", add)


def an_absent_request_loses_its_decoder_slot(monkeypatch):
    def step(original, talker, plan):
        present = talker.registry.among(plan.spans)
        talker.decoders.keep_only([state.identity for state in present])
        for owner in set(talker.registry.identities()) - {state.identity for state in present}:
            talker.decoders.add(owner)
        return original(talker, plan)

    wrap(monkeypatch, Talker, "step", step)


def a_resumed_solve_takes_its_rows_old_context(monkeypatch):
    monkeypatch.setattr(staging.DecodeStaging, "load_paused", lambda *_, **__: None)


def a_paused_row_moves_its_decoder_on(monkeypatch):
    wrap(
        monkeypatch,
        staging.DecodeStaging,
        "keep_states",
        lambda keep, self, rows: keep(self, range(rows.stop)),
    )


def voices_are_keyed_by_length(monkeypatch):
    monkeypatch.setattr(clip_encoder, "fingerprint", len)


def prefixes_are_keyed_by_token_ids(monkeypatch):
    monkeypatch.setattr("voxcpm2_talker.step.plan.fingerprint", len)


def prefixes_are_keyed_by_token_ids_and_nothing_checks(monkeypatch):
    prefixes_are_keyed_by_token_ids(monkeypatch)
    monkeypatch.setattr(Ledger, "check", lambda *_: None)


def blocks_are_published_when_scheduled(monkeypatch):
    def allocate(original, host, job, limit):
        end = original(host, job, limit)
        host.publish(job, min(end, 8) if len(job.prompt.reference) else 0)
        return end

    wrap(monkeypatch, SharingHost, "allocate", allocate)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (the_original_fault, "an innocent request failed|differs from solo"),
        (an_idle_step_releases_nothing, "states do not add up"),
        (an_unknown_finished_id_evicts_everyone, "states do not add up"),
        (audio_is_a_view_of_the_graphs_buffer, "delivered audio changed|differs from solo"),
        (padding_writes_to_slot_zero, "a slot changed that nobody was given"),
        (a_buffer_keeps_the_last_batchs_value, "differs from solo"),
        (a_recompute_draws_new_noise, "differs from solo"),
        (a_decoder_slot_is_handed_on_as_it_was, "differs from solo"),
        (an_absent_request_loses_its_decoder_slot, "differs from solo"),
        (a_resumed_solve_takes_its_rows_old_context, "differs from solo|an innocent request"),
        (a_paused_row_moves_its_decoder_on, "differs from solo"),
        (voices_are_keyed_by_length, "differs from solo"),
        (prefixes_are_keyed_by_token_ids, "an innocent request failed"),
        (prefixes_are_keyed_by_token_ids_and_nothing_checks, "differs from solo"),
        (blocks_are_published_when_scheduled, "an innocent request failed"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_it_is_caught(simulate, monkeypatch, plant, symptom):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=symptom):
        simulate(SharingHost, ["the planted bug"])
