"""Prefills are replayed, long ones in chunks."""

from functools import partial

import pytest
import torch

from tests.host import SHAPE, Host
from tests.oracle import LOW
from tests.recorder import Recorder
from tests.simulation.sharing_host import SharingHost
from tests.sounds import speech
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.inputs.checkpoint import load_checkpoint
from voxcpm2_talker.model.ops import attend_paged


@pytest.fixture(scope="module")
def captured(model):
    talker = Talker(model, SHAPE, 3)
    talker.capture(Recorder())
    return talker


def launches_of(talker, monkeypatch):
    graphs, stages = talker.prefiller.graphs, []
    launch = graphs.launch
    monkeypatch.setattr(graphs, "launch", lambda stage: stages.append(stage) or launch(stage))
    return stages


@pytest.fixture
def launched(captured, monkeypatch):
    return launches_of(captured, monkeypatch)


@pytest.mark.parametrize(
    ("letters", "options", "want"),
    [
        ([3], {}, [("text", 16)]),
        ([15], {}, [("text", 16)]),
        ([16], {}, [("text", 32)]),
        ([40, 3, 30], {}, [("text", 128)]),
        ([255], {}, [("text", 256)]),
        ([256], {}, []),
        ([200, 60], {}, [("text", 256), ("text", 16)]),
        ([255, 254], {}, [("text", 256), ("text", 256)]),
        ([3], {"ref_audio": LOW}, [("prefill", 16), ("text", 16)]),
        ([3, 9], {"ref_audio": LOW, "ref_text": "a "}, [("prefill", 64)]),
    ],
)
def test_a_prefill_takes_the_smallest_graph_that_holds_it(
    captured, launched, prompt, letters, options, want
):
    prompts = {f"r{n}": prompt("x" * n, patches=2, **options) for n in letters}
    Host(captured).add(**prompts).run().assert_equal_to_solo()
    assert [(stage.name, stage.rows) for stage in launched] == want


def test_a_split_prompt_leaves_its_graphs_where_plain_attention_would_cost_more(
    captured, launched, prompt
):
    Host(captured).add(a=prompt("x" * 330, patches=2)).run(limit=100).assert_equal_to_solo()
    assert [stage.rows for stage in launched] == [128, 128]


@pytest.fixture(scope="module")
def wide(endless):
    """A bfloat16 talker whose attention counts as the kernel, so its graphs serve any context."""
    model = load_checkpoint(endless, torch.device("cpu"), torch.bfloat16)
    model.ops.attend_paged = partial(attend_paged)
    talker = Talker(model, SHAPE, 2)
    talker.prefiller.capture(lambda eager: eager)
    talker.runner.capture(lambda eager: eager)
    return talker


def test_one_long_prompt_is_replayed_in_chunks(model, prompt, monkeypatch):
    long = prompt("x" * 300, patches=2, ref_audio=LOW, ref_text="a ")
    with monkeypatch.context() as patch:
        patch.setattr(model.ops, "attend_paged", partial(attend_paged))
        talker = Talker(model, SHAPE, 1)
        talker.prefiller.capture(Recorder())
        talker.runner.capture(Recorder())
        stages = launches_of(talker, patch)
        host = Host(talker).add(a=long).run()
    assert [(stage.name, stage.rows) for stage in stages] == [("text", 256), ("prefill", 64)]
    host.assert_equal_to_solo()


def test_a_reused_clip_of_several_chunks_gives_the_very_same_samples(wide, prompt, monkeypatch):
    clip = speech(16_000, 43), 16_000
    mine, stages = prompt("My words.", 3, ref_audio=clip), launches_of(wide, monkeypatch)
    missed = Host(wide).add(a=mine).run().jobs["a"].audio
    assert [stage.rows for stage in stages] == [256, 16, 16]

    host = SharingHost(wide).add(x=prompt("A stranger"), y=prompt("Theirs", ref_audio=clip)).run()
    assert torch.equal(host.add(a=mine).run().jobs["a"].audio, missed)
    assert wide.stats.reused_positions == 268


def test_a_prefill_graph_that_fails_at_start_up_is_replaced(model, prompt, caplog):
    talker = Talker(model, SHAPE, 1)
    talker.prefiller.capture(lambda eager: lambda: None)
    assert len(talker.prefiller.graphs.rejected) == 10 and "graph text[rows=16" in caplog.text
    Host(talker).add(a=prompt()).run().assert_equal_to_solo()
