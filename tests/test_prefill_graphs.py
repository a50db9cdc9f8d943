"""Short prefills are replayed, and what crosses between host and device in a step is counted."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tests.host import SHAPE, Host
from tests.oracle import LOW
from tests.recorder import Recorder, memory_of, tensors_in
from voxcpm2_talker.talker import Talker


@pytest.fixture(scope="module")
def captured(model):
    talker = Talker(model, SHAPE, 6)
    talker.capture(Recorder())
    return talker


@pytest.fixture
def launched(captured, monkeypatch):
    graphs, stages = captured.prefiller.graphs, []
    launch = graphs.launch
    monkeypatch.setattr(graphs, "launch", lambda stage: stages.append(stage) or launch(stage))
    return stages


@pytest.mark.parametrize(
    ("letters", "options", "want"),
    [
        ([3], {}, [("text", 16)]),
        ([15], {}, [("text", 16)]),
        ([16], {}, [("text", 32)]),
        ([40, 3, 30], {}, [("text", 128)]),
        ([255], {}, [("text", 256)]),
        ([256], {}, []),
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


def test_a_prefill_graph_that_fails_at_start_up_is_replaced(model, prompt, caplog):
    talker = Talker(model, SHAPE, 1)
    talker.prefiller.capture(lambda eager: lambda: None)
    assert len(talker.prefiller.graphs.rejected) == 10 and "graph text[rows=16" in caplog.text
    Host(talker).add(a=prompt()).run().assert_equal_to_solo()


class Crossings(TorchDispatchMode):
    """On a CPU, the device's memory is the buffers, the cache and the decoder states."""

    def __init__(self, talker):
        super().__init__()
        buffers = talker.runner._staging.buffers, talker.prefiller._staging.buffers
        held = [tensor for each in buffers for tensor in each.tensors().values()]
        self.far = {memory_of(tensor) for tensor in (*held, talker.cache.data)}
        self.state_size, self.seen = buffers[0].decoder_state.shape[1], Counter()

    def _is_far(self, tensor):
        return memory_of(tensor) in self.far or tensor.shape == (self.state_size,)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        sides = [self._is_far(tensor) for tensor in tensors_in((args, kwargs))]
        name = operator.overloadpacket.__name__
        if any(sides) and not operator.is_view and name != "empty_like":
            waits = name == "copy_" and not (len(args) > 2 and args[2])
            crossing = ("to device" if sides[0] else "to host") + ", waiting" * waits
            self.seen[name if all(sides) else crossing] += 1
        return result


def crossings_of_a_step(host, monkeypatch):
    crossings = Crossings(host.talker)

    def unwatched(launch):
        def replay(stage):
            crossings.seen["replay"] += 1
            with _disable_current_modes():
                launch(stage)

        return replay

    with monkeypatch.context() as patch, torch.inference_mode():
        for graphs in (host.talker.runner.graphs, host.talker.prefiller.graphs):
            patch.setattr(graphs, "launch", unwatched(graphs.launch))
        plan = host.plan()
        with crossings:
            results = host.talker.step(plan)
    assert all(result.audio is not None for result in results.values())
    host.talker.registry.release(host.jobs)
    return dict(crossings.seen)


@pytest.mark.parametrize("streams", [1, 5])
@pytest.mark.parametrize("passes", [1, 2], ids=["decode", "with a prefill"])
def test_a_step_copies_once_each_way_and_waits_once(captured, prompt, monkeypatch, streams, passes):
    host = Host(captured).add(**{f"r{i}": prompt(seed=i) for i in range(streams)})
    if passes == 1:
        host.step()
    states = {"stack": 1, "zero_": 1, "_foreach_copy_": 1}  # on the device, for any batch
    want = {"to device": passes, "replay": passes, "to host, waiting": 1} | states
    assert crossings_of_a_step(host, monkeypatch) == want
