"""The recorder must be as strict as a CUDA graph, or the tests under it prove nothing."""

import pytest
import torch

from tests.recorder import NotCapturable, Recorder


@pytest.mark.parametrize(
    "sync",
    [
        lambda x: x[0].item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.to("cpu"),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x + torch.tensor([1.0, 2.0]),
    ],
)
def test_host_access_is_refused(sync):
    x = torch.ones(2)
    with pytest.raises(NotCapturable):
        Recorder()(lambda: sync(x))


def test_a_replay_sees_new_contents_but_not_new_python_values():
    names = {"x": torch.ones(2), "scale": 2}
    original, out = names["x"], torch.zeros(2)
    replay = Recorder()(lambda: out.add_(names["x"] * names["scale"]))
    assert out.tolist() == [0, 0], "capturing runs nothing"
    original.fill_(5)
    names.update(x=torch.zeros(2), scale=100)
    replay()
    assert out.tolist() == [10, 10]


def test_a_graphs_own_memory_does_not_survive():
    x, leaked = torch.ones(2), []
    Recorder()(lambda: leaked.append(x * 2))()
    assert leaked[0].isnan().all()
