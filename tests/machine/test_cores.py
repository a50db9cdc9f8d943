"""How many threads compute, and how they wait."""

import os
import subprocess
import sys

import pytest
import torch

from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.machine import cores, device

V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "want"),
    [
        ("0::/\n", {}, 16),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/pod/a:b\n", {"pod/cpu.max": "200000 100000", "pod/a:b/cpu.max": "max 100000"}, 2),
        ("4:memory:/x\n3:cpu,cpuacct:/x\n", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n"}, 4),
        ("3:cpu,cpuacct:/\n", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 16),
    ],
)
def test_the_tightest_of_mask_and_quotas_counts(monkeypatch, tmp_path, membership, files, want):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    assert cores.usable_cores() == want


@pytest.mark.parametrize(
    ("given", "usable", "want"), [(None, 3, [3]), (None, 64, []), ("8", 3, [])]
)
def test_loading_lowers_the_threads_unless_the_user_chose(monkeypatch, given, usable, want):
    calls = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if given:
        monkeypatch.setenv("OMP_NUM_THREADS", given)
    monkeypatch.setattr(device, "usable_cores", lambda: usable)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    load_checkpoint(DEMO_FOLDER, torch.device("cpu"), None)
    assert calls == want


@pytest.mark.parametrize(
    ("given", "want"),
    [({}, cores.SPINS), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "passive"}, "0")],
)
def test_openmp_spins_briefly_unless_the_user_chose(given, want):
    rest = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    env = rest | given | {"OMP_DISPLAY_ENV": "verbose"}
    command = [sys.executable, "-c", "import voxcpm2_talker, torch"]
    shown = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
    assert f"GOMP_SPINCOUNT = '{want}'" in shown
