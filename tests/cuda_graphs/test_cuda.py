"""Real graphs on a real GPU. These need only torch, transformers and pytest."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.host import SHAPE, Host
from tests.oracle import assert_same_audio, decibels
from voxcpm2_talker import Engine, Request
from voxcpm2_talker.cli import main
from voxcpm2_talker.cli.bench.source import FULL_SIZE
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.cuda_graphs.capture import CudaCapture
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.kernels.install import install_kernels
from voxcpm2_talker.model.assembly import empty_model
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.model.flow import CONDITION_TOKENS
from voxcpm2_talker.model.lora import PLAIN
from voxcpm2_talker.model.transformer import Rope

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CLIP = (0.3 * np.sin(np.arange(20_000) / 20), 16_000)
SOLVERS = [
    {},
    {"inference_timesteps": 4, "cfg_value": 1},
    {"inference_timesteps": 15, "solver": "ab2", "cfg_interval": 2},
]


@pytest.fixture(scope="module", autouse=True)
def exact_convolutions():
    """cuDNN's default, TF32, is coarser than the 60 dB that we ask for."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def captured(dtype):
    talker = Talker(load_checkpoint(DEMO_FOLDER, torch.device("cuda", 0), dtype), SHAPE, 17)
    talker.start()
    assert talker.kernels and not any(talker.kernels.values())
    for graphs, count in ((talker.runner.graphs, 9 * 5), (talker.prefiller.graphs, 5 * 2)):
        assert (len(graphs.replays), graphs.rejected) == (count, {})
    return talker


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=str)
def talker(request):
    return captured(request.param)


@pytest.fixture(scope="module")
def prompt():
    builder = PromptBuilder(DEMO_FOLDER, SHAPE.max_length)
    return lambda seed, **options: builder.build(Request("one two", seed=seed, **options))


@pytest.mark.parametrize("solvers", [SOLVERS[:1], SOLVERS], ids=["whole", "staged"])
@pytest.mark.parametrize("size", range(1, 18))
def test_replay_equals_eager(talker, prompt, size, solvers):
    prompts = {
        f"r{i}": prompt(i, max_new_tokens=3, **solvers[i % len(solvers)]) for i in range(size)
    }
    replayed = Host(talker).add(**prompts).run()
    eager = Host.padded(talker).add(**prompts).run()
    for req_id in prompts:
        assert_same_audio(replayed.jobs[req_id].audio, eager.jobs[req_id].audio)


def test_the_original_fault_among_staggered_and_preempted_requests(prompt):
    host = Host(captured(torch.float32))
    for i in range(6):
        host.add(**{f"r{i}": prompt(i, ref_audio=CLIP if i % 2 else None)}).step()
    host.preempt("r4")
    host.talker.registry.release(["r5"])
    assert "residual_inputs has no rows" in host.step()["r5"].error
    host.run(limit=5).assert_equal_to_solo("r0", "r1", "r2", "r3", "r4")


def test_the_gpu_gives_the_cpus_audio():
    request = Request("hello world", seed=0, ref_audio=CLIP, ref_text="one ")
    gpu, cpu = (Engine("demo", device=device).speak(request) for device in ("cuda", "cpu"))
    assert_same_audio(gpu.audio, cpu.audio)


@torch.inference_mode()
def test_every_kernel_passes_its_check_at_the_published_sizes():
    for dtype in (torch.float32, torch.bfloat16):
        model = empty_model(replace(read_config(FULL_SIZE), dtype=dtype))
        for module in model.modules():  # the check needs no weights, only RoPE and a device
            if isinstance(module, Rope):
                module.cuda()
        model.base_lm.norm.to_empty(device="cuda")
        assert install_kernels(model, 16) == dict.fromkeys(vars(model.ops))


@torch.inference_mode()
def test_one_streams_fused_dit_gives_what_a_batch_gives(talker, monkeypatch):
    dit, config = talker.model.feat_decoder.estimator, talker.model.config
    monkeypatch.setattr(dit, "fuses_products", True)  # start-up may have found them slower
    random = torch.Generator().manual_seed(0)
    patches, width = (2, config.patch_size, config.feat_dim), config.dit.hidden
    x, previous, condition, time_embedding = (
        torch.randn(shape, generator=random).to("cuda", config.dtype)
        for shape in (patches, patches, (2, CONDITION_TOKENS, width), (2, width))
    )
    inputs = x, dit.context(condition, previous, PLAIN), time_embedding
    alone, together = dit(*(t[:1] for t in inputs), PLAIN), dit(*inputs, PLAIN)[:1]
    assert decibels(alone.float().cpu(), together.float().cpu()) >= 30


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_doctor_finds_nothing_wrong(capsys, dtype):
    assert main(["doctor", "demo", "--dtype", dtype, "--whisper=off"]) == 0
    assert "Every check passed" in capsys.readouterr().out


@torch.inference_mode()
def test_a_graph_keeps_its_workspace_when_torch_frees_those_of_cublas():
    x = torch.randn(16, 1 << 16, device="cuda", dtype=torch.bfloat16)  # long sums use a workspace
    out = x.new_zeros(16, 16)
    capture = CudaCapture(x.device)
    replay = capture(lambda: torch.mm(x, x.T, out=out))
    torch._C._cuda_clearCublasWorkspaces()  # as torch.compile does around its own graphs
    torch.cuda.empty_cache()
    segments = torch.cuda.memory_snapshot()
    ours = [s for s in segments if s["stream"] == capture._stream.cuda_stream]
    assert tuple(capture._pool) in [tuple(s["segment_pool_id"]) for s in ours]
    out.zero_()
    replay()
    torch.testing.assert_close(out, x @ x.T)


@pytest.mark.last
@torch.inference_mode()
def test_capture_goes_on_after_one_has_failed():
    """A failed capture can leave torch's allocator believing that it is still under way."""
    x = torch.zeros(2, device="cuda")
    capture = CudaCapture(x.device)
    with pytest.raises(RuntimeError):
        capture(lambda: x.sum().item())
    replay = capture(lambda: x.add_(torch.ones_like(x)))
    x.normal_().zero_()  # a failed capture must not leave the default generator unusable
    replay()
    assert x.tolist() == [1, 1]
