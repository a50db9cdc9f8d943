"""LoRA adapters in real graphs on a real GPU. These need only torch, transformers and pytest."""

import math

import numpy as np
import pytest
import torch

from tests.host import SHAPE, Host
from tests.loras import write_lora_alone
from tests.oracle import assert_same_audio, decibels
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.model.lora_slots import add_adapter_slots

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CLIP = (0.3 * np.sin(np.arange(20_000) / 20), 16_000)
RANKS = {"small": 3, "large": 16}
NAMES = ["small", None, "large"]


@pytest.fixture(scope="module", autouse=True)
def exact_convolutions():
    """cuDNN's default, TF32, is coarser than the 60 dB that we ask for."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {
        name: write_lora_alone(tmp_path_factory.mktemp(name), DEMO_FOLDER, rank, seed=rank)
        for name, rank in RANKS.items()
    }


@pytest.fixture(scope="module")
def on_cpu(folders):
    """tests/core/test_lora.py holds this path to the authors' package."""
    model = load_checkpoint(DEMO_FOLDER, torch.device("cpu"), torch.float32, loras=folders)
    return lambda prompt: Host.eager(model).add(a=prompt).run().jobs["a"].audio


@pytest.fixture(scope="module")
def talkers(folders):
    talkers = {}
    for dtype in (torch.float32, torch.bfloat16):
        model = load_checkpoint(DEMO_FOLDER, torch.device("cuda", 0), dtype, loras=folders)
        talkers[dtype] = Talker(model, SHAPE, 6)
        talkers[dtype].start()
    return talkers


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def talker(talkers, request):
    return talkers[request.param]


@pytest.fixture(scope="module")
def prompt():
    builder = PromptBuilder(DEMO_FOLDER, SHAPE.max_length, RANKS)

    def build(lora, seed=0, patches=3, **options):
        request = Request("one two", lora=lora, seed=seed, max_new_tokens=patches, **options)
        return builder.build(request)

    return build


def test_every_adapted_graph_passes_its_check(talker):
    assert talker.kernels and not any(talker.kernels.values())
    for graphs in (talker.runner.graphs, talker.prefiller.graphs):
        assert graphs.rejected == {}
        assert any(stage.adapted for stage in graphs.replays)


@pytest.mark.parametrize("steps", [[10], [4, 15]], ids=["whole", "staged"])
@pytest.mark.parametrize("size", [1, 3, 5])
def test_replay_equals_eager(talker, prompt, size, steps):
    prompts = {
        f"r{i}": prompt(NAMES[(i + size - 1) % 3], i, inference_timesteps=steps[i % len(steps)])
        for i in range(size)
    }
    replayed = Host(talker).add(**prompts).run()
    eager = Host.padded(talker).add(**prompts).run()
    for req_id in prompts:
        assert_same_audio(replayed.jobs[req_id].audio, eager.jobs[req_id].audio)
    assert talker.runner.eager_steps == 0


@pytest.mark.parametrize("graphs", [True, False], ids=["replayed", "eager"])
def test_a_staggered_and_preempted_mix_gives_the_cpus_audio(talkers, on_cpu, prompt, graphs):
    talker = talkers[torch.float32]
    host = Host(talker) if graphs else Host.eager(talker.model)
    for i in range(6):
        host.add(**{f"r{i}": prompt(NAMES[i % 3], i, ref_audio=CLIP if i % 2 else None)}).step()
    host.preempt("r5")
    for job in host.run(limit=5).jobs.values():
        assert_same_audio(job.audio, on_cpu(job.prompt))


def test_each_row_is_nearest_to_its_own_adapter(talker, on_cpu, prompt):
    prompts = {str(name): prompt(name, patches=1) for name in NAMES}
    wanted = {name: on_cpu(each) for name, each in prompts.items()}
    for name, job in Host(talker).add(**prompts).run().jobs.items():
        assert max(wanted, key=lambda other: decibels(job.audio, wanted[other])) == name


def test_an_adapter_that_overflows_ends_only_its_own_request(talker, prompt):
    prompts = {str(name): prompt(name) for name in NAMES}
    before = Host(talker).add(**prompts).run().jobs
    stack = talker.model.adapters.stacks[talker.model.lm_to_dit_proj]
    kept = stack.down.clone()
    stack.down[: RANKS["small"]] = math.inf
    try:
        after = Host(talker).add(**prompts).run().jobs
    finally:
        stack.down.copy_(kept)
    assert "non-finite" in after.pop("small").end.error
    for name, job in after.items():
        assert torch.equal(job.chunks[0], before[name].chunks[0])


def test_a_slot_is_filled_again_while_the_graphs_replay(folders, on_cpu, prompt):
    model = load_checkpoint(DEMO_FOLDER, torch.device("cuda", 0), torch.float32)
    add_adapter_slots(model, 1, max(RANKS.values()))
    talker = Talker(model, SHAPE, 2)
    talker.start()
    host = Host(talker)
    for name, folder in folders.items():
        host.add(**{f"beside {name}": prompt(None, patches=6)})
        while not talker.adapter_loader.load(0, name, folder):
            host.step()
        host.add(**{name: prompt(name)}).run()
    for job in host.jobs.values():
        assert_same_audio(job.audio, on_cpu(job.prompt))
    assert talker.runner.eager_steps == 0
