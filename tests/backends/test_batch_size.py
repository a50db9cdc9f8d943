"""The batch's default size on faked cards. A size that is given always wins."""

import sys
from types import SimpleNamespace as Bag

import pytest
import torch

from voxcpm2_talker import Engine
from voxcpm2_talker.api import base
from voxcpm2_talker.backends.vllm_omni import plugin
from voxcpm2_talker.backends.vllm_omni.config.deploy_file import PACKAGED
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.machine import device

MIB = {8: 7_800, 16: 15_360, 24: 23_028, 40: 40_960, 80: 81_559}  # what cards of so many GB report


@pytest.mark.parametrize(
    ("card", "taken_mib", "given", "want"),
    [
        (8, 500, None, 16),
        (24, 500, None, 64),
        (80, 500, None, 128),
        (80, 70_000, None, 16),
        (80, 500, 3, 3),
        (8, 500, 200, 200),
    ],
)
def test_an_engine(monkeypatch, endless, card, taken_mib, given, want):
    model = load_checkpoint(endless, torch.device("cpu"), None)  # its own, as starting changes it
    sizes, start, total = [], base.start_talker, MIB[card] << 20
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (total - (taken_mib << 20), total))
    monkeypatch.setattr(base, "pick_device", lambda name: torch.device("cuda", 0))
    monkeypatch.setattr(base, "load_checkpoint", lambda *args, **options: model)
    monkeypatch.setattr(
        base, "start_talker", lambda m, rows, **_: sizes.append(rows) or start(m, 1)
    )
    Engine("demo", max_batch_size=given)
    assert sizes == [want]


def test_a_cpu_keeps_its_default():
    assert device.pick_batch_size(torch.device("cpu"), 16) == 16


@pytest.mark.parametrize(("gib", "size"), device.BATCH_SIZES.items())
def test_each_size_leaves_room_for_float32_weights_and_a_minute_of_each_request(gib, size):
    weights, position, minute = 9_500 << 20, 72 << 10, 600
    assert weights + device.workspace_bytes(size) + size * minute * position < gib << 30


@pytest.fixture
def served(vllm_omni, monkeypatch):
    """Gives the `max_num_seqs` at which vllm-omni arrives, with these cards in the machine."""
    from vllm_omni.config.config_factory import StageConfigFactory

    plugin.register()

    def resolve(*cards, flags=(), deploy=None, **overrides):
        platform = Bag(is_cuda=lambda: bool(cards), device_count=lambda: len(cards))
        platform.get_device_total_memory = lambda index: MIB[cards[index]] << 20
        with monkeypatch.context() as patch:
            patch.setattr("vllm.platforms.current_platform", platform)
            patch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("CUDA was started"))
            patch.setattr(sys, "argv", ["vllm", "serve", *flags])
            (stage,), _ = StageConfigFactory.create_legacy_stage_configs_from_model(
                str(DEMO_FOLDER),
                trust_remote_code=False,
                cli_overrides=overrides,
                deploy_config_path=deploy and str(deploy),
            )
        return stage.to_omegaconf().engine_args.max_num_seqs

    return resolve


@pytest.mark.parametrize(
    ("cards", "want"),
    [
        ((), 32),
        ((8,), 16),
        ((16,), 32),
        ((24,), 64),
        ((40,), 96),
        ((80,), 128),
        ((80, 80), 128),
        ((80, 24), 64),
    ],
)
def test_a_server_goes_by_its_smallest_card(served, cards, want):
    assert served(*cards, stage_0_num_replicas=len(cards) or 1) == want


def test_a_card_whose_memory_is_unknown_counts_as_small(served, caplog):
    assert served("a MIG slice") == 32
    assert "memory is unknown" in caplog.text


@pytest.mark.parametrize("size", [2, 32, 512])
def test_a_size_that_is_given_wins(served, tmp_path, size):
    (mine := tmp_path / "mine.yaml").write_text(f"base_config: {PACKAGED}\n")
    assert served(80, deploy=mine) == 128
    mine.write_text(f"base_config: {PACKAGED}\nstages: [{{stage_id: 0, max_num_seqs: {size}}}]\n")
    assert served(80, deploy=mine) == size
    assert served(80, max_num_seqs=size) == served(80, stage_0_max_num_seqs=size) == size


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        (["--gpu-memory-utilization", "0.2"], 32),
        (["--gpu_memory_utilization=0.3"], 64),
        (["--max-num-batched-tokens", "48"], 48),
        (["--max-num-batched-tokens", "2k", "--gpu-memory-utilization", "0.5"], 96),
    ],
)
def test_the_default_stays_within_other_flags(served, flags, want):
    assert served(80, flags=flags) == want
