"""The original fault and its relatives, planted in a step that mixes a prefill with decodes."""

from dataclasses import replace

import pytest
import torch

from tests.host import SHAPE, Host
from tests.recorder import Recorder
from voxcpm2_talker.core import batch
from voxcpm2_talker.core.ledger import NOT_ITS_PAST
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.cuda_graphs.check import RowMismatch


@pytest.fixture(scope="module")
def recorded(model):
    talker, recorder = Talker(model, replace(SHAPE, max_length=256), 4), Recorder()
    talker.runner.capture(recorder)
    return talker, recorder


@pytest.fixture
def host(recorded, prompt):
    """Yields a host with three requests decoding under recorded graphs, and a fourth new one."""
    host = Host(recorded[0]).add(a=prompt("First"), victim=prompt("Second"), c=prompt("Third"))
    host.step()
    host.step()
    yield host.add(new=prompt("Arriving"))
    host.talker.registry.release(host.jobs)


def assert_only_these_fail(host, recorded, plan, cause, failed=("victim",)):
    talker, before = host.talker, recorded[1].replays
    counted = talker.stats.failures.total(), talker.runner.replays
    results = host.execute(plan)
    assert {req_id for req_id, result in results.items() if result.error} == set(failed)
    assert all(cause in results[req_id].error for req_id in failed)
    assert recorded[1].replays == before + 1, "only the corrected batch is replayed"
    assert talker.stats.failures.total() == counted[0] + len(failed)
    assert talker.runner.replays == counted[1] + 1
    host.run().assert_equal_to_solo(*(host.jobs.keys() - failed))
    assert len(host.talker.registry) == 0


def tamper_once(monkeypatch, builder, field, change):
    original = getattr(batch, builder)

    def tampered(*args):
        monkeypatch.setattr(batch, builder, original)
        built = original(*args)
        return replace(built, **{field: change(getattr(built, field))})

    monkeypatch.setattr(batch, builder, tampered)


def test_a_running_requests_state_goes_missing(host, recorded):
    host.talker.registry.release(["victim"])
    cause = "residual_inputs has no rows, but slot_mapping has 1 rows from position 9"
    assert_only_these_fail(host, recorded, host.plan(), cause)


def test_its_state_is_evicted_and_recreated_empty(host, recorded):
    plan = host.plan()
    again = {**plan.new, "victim": host.jobs["victim"].prompt}
    plan = replace(plan, finished_req_ids={"victim"}, new=again)
    assert_only_these_fail(host, recorded, plan, NOT_ITS_PAST)


@pytest.mark.parametrize(
    ("change", "cause", "failed"),
    [
        (lambda rows: [rows[0], *rows[2:]], "has no rows", ["victim"]),
        (lambda rows: [*rows, rows[1]], "and 1 rows", ["victim"]),
        (lambda rows: [rows[1], rows[0], *rows[2:]], "different orders", ["a", "victim"]),
        (lambda rows: [rows[0], rows[0], *rows[2:]], "residual_inputs has", ["a", "victim"]),
    ],
    ids=["dropped", "doubled", "swapped", "replaced by its neighbour's"],
)
def test_its_row_is(host, recorded, monkeypatch, change, cause, failed):
    tamper_once(monkeypatch, "decode_batch", "residual_inputs", change)
    assert_only_these_fail(host, recorded, host.plan(), cause, failed)


def test_its_slot_points_into_another_request(host, recorded, monkeypatch):
    def change(slots):
        return [slots[0], replace(slots[1], slots=slots[0].slots), *slots[2:]]

    tamper_once(monkeypatch, "decode_batch", "slot_mapping", change)
    assert_only_these_fail(host, recorded, host.plan(), "leaves the request's own blocks")


def test_a_prefill_is_one_row_short(host, recorded, monkeypatch):
    def change(rows):
        return [replace(rows[0], patches=rows[0].patches[:-1])]

    tamper_once(monkeypatch, "prefill_batch", "residual_inputs", change)
    assert_only_these_fail(host, recorded, host.plan(), "has 8 rows from position 0", ["new"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: {"positions": range(10, 11)}, NOT_ITS_PAST),
        (lambda s: {"positions": range(8, 9)}, "slot_mapping has 1 rows from position 8"),
        (lambda s: {"positions": range(9, 12), "generates": False}, "has 3 rows"),
        (lambda s: {"positions": range(9, 9)}, "empty or outside"),
        (lambda s: {"positions": range(9, 257)}, "empty or outside"),
        (lambda s: {"blocks": s.blocks[:-1]}, "do not cover"),
        (lambda s: {"blocks": [*s.blocks[:-1], SHAPE.scratch_block]}, "outside the cache"),
        (lambda s: {"blocks": [-1, *s.blocks[1:]]}, "outside the cache"),
        (lambda s: {"blocks": s.blocks[:1] * 3}, "handed out twice"),
        (lambda s: {"blocks": [*s.blocks[1::-1], *s.blocks[2:]]}, NOT_ITS_PAST),
    ],
)
def test_the_scheduler_is_wrong_about_it(host, recorded, change, cause):
    plan = host.plan()
    plan.spans["victim"] = replace(plan.spans["victim"], **change(plan.spans["victim"]))
    assert_only_these_fail(host, recorded, plan, cause)


def test_a_prefill_is_given_its_block(host, recorded):
    plan = host.plan()
    plan.spans["new"].blocks[0] = plan.spans["victim"].blocks[0]
    assert_only_these_fail(host, recorded, plan, "handed out twice", ["new"])


def test_its_block_is_given_away_in_a_step_that_it_sits_out(host, recorded):
    plan = host.plan(["new"])
    plan.spans["new"].blocks[0] = host.jobs["new"].blocks[0] = host.jobs["victim"].blocks[0]
    host.execute(plan)
    results = host.talker.step(host.plan(["victim"]))
    assert results["victim"].error == NOT_ITS_PAST, "an error, and never a stranger's voice"


def test_a_prefill_that_skips_positions_would_read_a_strangers_cache(host, recorded):
    host.jobs["new"].computed = 4
    assert_only_these_fail(host, recorded, host.plan(), NOT_ITS_PAST, ["new"])


def test_a_refused_batch_touches_nothing(host, recorded):
    talker, recorder = recorded
    rows = batch.decode_batch(host.plan(["a", "victim"]).spans, talker.registry, SHAPE.block_size)
    buffers = talker.runner.graphs.buffers.tensors().values()
    memory = [talker.cache.data, talker.decoders.data, *buffers]
    before, replays = [tensor.clone() for tensor in memory], recorder.replays
    with pytest.raises(RowMismatch) as refusal:
        talker.runner.launch(replace(rows, residual_inputs=rows.residual_inputs[1:]))
    assert list(refusal.value.faults) == ["a"]
    assert recorder.replays == replays
    torch.testing.assert_close(memory, before, rtol=0, atol=0, equal_nan=True)
