"""Capture and replay, under the CPU recorder."""

import math
from dataclasses import replace

import pytest
import torch

from tests.fake_cuda import stage_of
from tests.host import SHAPE, Host
from tests.recorder import Recorder
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.cuda_graphs import graphs
from voxcpm2_talker.cuda_graphs.buckets import Buckets
from voxcpm2_talker.inputs.checkpoint import load_checkpoint
from voxcpm2_talker.model.kv_cache import CacheShape


@pytest.fixture(scope="module")
def recorded(model):
    talker, recorder = Talker(model, SHAPE, 17), Recorder()
    talker.runner.capture(recorder)
    return talker, recorder


def assert_replay_equals_eager(recorded, prompts):
    """Returns the number of replays."""
    talker, recorder = recorded
    before = recorder.replays
    replayed = Host(talker).add(**prompts).run()
    eager = Host.padded(talker).add(**prompts).run()
    for req_id in prompts:
        assert replayed.jobs[req_id].end.finish_reason == "length"
        assert torch.equal(replayed.jobs[req_id].audio, eager.jobs[req_id].audio)
    return recorder.replays - before


def test_every_stage_is_captured_without_a_host_sync(recorded):
    talker, recorder = recorded
    sizes, widths = 9, 2
    assert len(talker.runner.graphs.replays) == recorder.captures == sizes * (2 * widths + 3)


@pytest.mark.parametrize("size", range(1, 18))
def test_replay_equals_eager(recorded, prompt, size):
    prompts = {
        f"r{i}": prompt("x" * (i + 1), 3, seed=i, cfg_value=1.1 + i / 9) for i in range(size)
    }
    assert assert_replay_equals_eager(recorded, prompts) == 3, "one graph is the whole step"


def test_other_step_counts_are_replayed_too(recorded, prompt):
    steps = [3, 10, 14, 2, 10, 3, 3]
    prompts = {f"r{i}": prompt(patches=2, inference_timesteps=n) for i, n in enumerate(steps)}
    assert assert_replay_equals_eager(recorded, prompts) == 2 * (1 + 13 + 1)


def test_a_context_that_outgrows_its_bucket(recorded, prompt):
    prompts = {"long": prompt("x" * 252, patches=6), "short": prompt(patches=6)}
    assert assert_replay_equals_eager(recorded, prompts) == 6


def test_decode_rows_replay_while_a_prefill_shares_the_step(recorded, prompt):
    talker, recorder = recorded
    host = Host(talker).add(a=prompt())
    host.step()
    before = recorder.replays
    results = host.add(b=prompt()).step(limit=4)
    assert results["a"].audio is not None and results["b"].audio is None
    assert recorder.replays == before + 1
    host.run().assert_equal_to_solo()


def test_buffers_stay_put_and_carry_nothing_between_steps(recorded, prompt):
    talker, _ = recorded
    addresses = [tensor.data_ptr() for tensor in talker.runner.graphs.buffers.tensors().values()]
    host = Host(talker).add(**{f"r{i}": prompt(patches=1 + i, seed=i) for i in range(7)})
    while host.live:
        host.step()
        for tensor in talker.runner.graphs.buffers.tensors().values():
            tensor.fill_(math.nan if tensor.is_floating_point() else 10**9)
    host.run().assert_equal_to_solo()
    assert [
        tensor.data_ptr() for tensor in talker.runner.graphs.buffers.tensors().values()
    ] == addresses


def test_padding_writes_only_to_the_scratch_slot(recorded, prompt):
    talker, _ = recorded
    host = Host(talker).add(**{f"r{i}": prompt() for i in range(5)})
    host.step()
    size = SHAPE.block_size
    owned = {
        job.blocks[position // size] * size + position % size
        for job in host.jobs.values()
        for position in range(job.computed)
    }
    written = talker.cache.data.isfinite().flatten(3).any(3).any(1).any(0).nonzero().flatten()
    assert set(written.tolist()) == owned | {SHAPE.scratch_block * size}
    host.run()


def refuse(eager):
    raise RuntimeError("operation not permitted when stream is capturing")


def do_nothing(eager):
    return lambda: None


def run_twice(eager):
    return lambda: (eager(), eager())


@pytest.mark.parametrize("capture", [refuse, do_nothing, run_twice])
def test_a_graph_that_fails_at_start_up_is_named_and_replaced(model, prompt, caplog, capture):
    talker = Talker(model, replace(SHAPE, max_length=64), 1)
    talker.runner.capture(capture)
    assert "graph whole[rows=1, blocks=16] will run eagerly" in caplog.text
    Host(talker).add(a=prompt()).run().assert_equal_to_solo()


def test_a_value_frozen_into_a_graph_is_caught_at_start_up(model, caplog):
    talker = Talker(model, replace(SHAPE, max_length=64), 1)
    previous = talker.runner.graphs.buffers.previous

    def freezing(eager):
        frozen = previous.clone()

        def replay():
            actual = previous.clone()
            previous.copy_(frozen)
            eager()
            previous.copy_(actual)

        return replay

    talker.runner.capture(freezing)
    assert caplog.text.count("differs from eager torch") == 2
    assert len(talker.runner.graphs.replays) == 3, "the solver and the VAE do not read that buffer"


def test_capture_is_refused_once_requests_have_run(model, prompt):
    host = Host.eager(model).add(a=prompt())
    host.step()
    with pytest.raises(RuntimeError, match="start-up only"):
        host.talker.runner.capture(Recorder())


@pytest.mark.parametrize(
    ("rows", "length", "want"),
    [
        (1, 100, Buckets([1], [7])),
        (17, 4096, Buckets([1, 2, 3, 4, 6, 8, 12, 16, 17], [16, 64, 256])),
        (32, 8192, Buckets([1, 2, 3, 4, 6, 8, 12, 16, 24, 32], [16, 64, 256, 512])),
    ],
)
def test_buckets(rows, length, want):
    assert Buckets.for_decode(rows, CacheShape(1000, 16, length), by_context=True) == want


def test_with_the_paged_kernel_one_width_serves_256_streams_and_any_short_prefill():
    cache = CacheShape(1000, 16, 4096)
    decode = Buckets.for_decode(256, cache, by_context=False)
    assert (len(decode.rows), decode.rows[-4:], decode.blocks) == (38, [232, 240, 248, 256], [256])
    assert Buckets.for_prefill(cache, by_context=False) == Buckets([16, 32, 64, 128, 256], [256])
    assert Buckets.for_prefill(cache, by_context=True).blocks == [16]


def test_little_of_a_wide_batch_is_padding():
    buckets = Buckets.for_decode(128, SHAPE, by_context=False)
    padding = [1 - rows / buckets.rows_for(rows) for rows in range(17, 129)]
    assert sum(padding) / len(padding) < 0.065


@pytest.mark.parametrize(
    ("dtype", "error", "is_kept"),
    [(torch.bfloat16, 0.02, True), (torch.bfloat16, 0.3, False), (torch.float32, 0.02, False)],
    ids=str,
)
def test_a_replay_may_differ_by_what_its_dtype_rounds(endless, dtype, error, is_kept):
    model = load_checkpoint(endless, torch.device("cpu"), dtype)
    talker = Talker(model, replace(SHAPE, max_length=64), 1)
    buffers = talker.runner.graphs.buffers

    def with_other_sums(eager):
        return lambda: (eager(), buffers.x.mul_(1 + error))

    talker.runner.capture(with_other_sums)
    assert len(talker.runner.graphs.replays) == (5 if is_kept else 0)


@pytest.mark.parametrize("fused_is_faster", [False, True])
def test_the_fused_products_serve_only_if_they_are_faster(model, monkeypatch, fused_is_faster):
    dit = model.feat_decoder.estimator
    monkeypatch.setattr(type(dit), "has_fused_products", True)
    monkeypatch.setattr(dit, "fuses_products", True)

    def capture(eager):
        seconds = 1 if dit.fuses_products == fused_is_faster else 2
        return lambda: eager() or seconds

    monkeypatch.setattr(graphs, "seconds_of", lambda replay, device: replay())
    talker = Talker(model, replace(SHAPE, max_length=64), 1)
    talker.runner.capture(capture)
    assert dit.fuses_products == fused_is_faster and not talker.runner.graphs.rejected


def test_without_graphs_nothing_is_padded(model, prompt):
    host, stages = Host.eager(model), []
    launch = host.talker.runner.graphs.launch
    host.talker.runner.graphs.launch = lambda stage: stages.append(stage) or launch(stage)
    host.add(**{f"r{i}": prompt("x" * 20) for i in range(5)}).step()
    stages.clear()
    host.step()
    assert stages == [stage_of("whole", rows=5, blocks=6)]
