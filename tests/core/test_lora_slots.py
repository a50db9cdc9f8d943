"""Adapters that are loaded into slots, replaced and evicted while other requests run."""

import threading
import time
from dataclasses import replace
from functools import cache

import pytest
import torch

from tests.host import SHAPE, Host
from tests.loras import SETTINGS, write_lora
from tests.oracle import LOW, TEXT, Oracle, assert_same_audio
from tests.recorder import Recorder
from tests.simulation.sharing_host import SharingHost
from voxcpm2_talker.core import adapter_loader
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.errors import CheckpointError
from voxcpm2_talker.inputs.checkpoint import load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.machine.cores import use_one_core
from voxcpm2_talker.model.lora_slots import add_adapter_slots, largest_adapter

NAMES = "lm", "all", "some", "proj"
PATCHES = 4


@pytest.fixture(scope="module")
def folders(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("loras")
    return {n: write_lora(root / n, tiny, SETTINGS[n], seed) for seed, n in enumerate(NAMES)}


@pytest.fixture(scope="module")
def authors_audio(tiny, oracle, folders):
    @cache
    def audio(name):
        authors = Oracle.with_lora(tiny, folders[name]) if name else oracle
        return authors.speak(1, max_len=PATCHES)

    return audio


@pytest.fixture(scope="module")
def prompt(tiny):
    builder = PromptBuilder(tiny, SHAPE.max_length, NAMES)
    return lambda lora, **options: builder.build(
        Request(TEXT, lora=lora, max_new_tokens=PATCHES, seed=1, **options)
    )


@pytest.fixture
def talker_with(tiny, folders):
    def build(slots, graphs=False):
        model = load_checkpoint(tiny, torch.device("cpu"), None, loras={"proj": folders["proj"]})
        add_adapter_slots(model, slots, 16)
        if graphs:  # as on a GPU
            model.adapters.fix_storage(largest_adapter(model, 16))
        talker = Talker(model, replace(SHAPE, max_length=128), 3)
        if graphs:
            talker.capture(Recorder())
            assert not talker.runner.graphs.rejected and not talker.prefiller.graphs.rejected
        return talker

    return build


def load(host, slot, name, folder):
    """Loads an adapter, and steps meanwhile."""
    deadline = time.monotonic() + 120
    while not host.talker.adapter_loader.load(slot, name, folder):
        assert time.monotonic() < deadline
        host.step()
        time.sleep(0.001)


@pytest.mark.parametrize("graphs", [False, True])
def test_adapters_match_the_authors_as_they_come_and_go(
    talker_with, folders, prompt, authors_audio, graphs
):
    """Slot 0 gets the largest adapter and then smaller ones, which must keep nothing of it."""
    talker = talker_with(2, graphs)
    host, wanted = Host(talker), {}
    for index, name in enumerate(["all", "some", "lm", "all", "some"]):
        beside = "proj" if index % 2 else None
        host.add(**{f"beside{index}": prompt(beside)}).step(limit=7)
        load(host, index % 2, name, folders[name])
        host.add(**{f"r{index}": prompt(name)}).step(limit=7)
        wanted |= {f"beside{index}": beside, f"r{index}": name}
        while len(host.live) > 1:
            host.step()
    host.run()
    for req_id, name in wanted.items():
        assert_same_audio(host.jobs[req_id].audio, authors_audio(name))
    assert (talker.runner.eager_steps == 0) == graphs


def test_a_slot_is_not_filled_while_a_request_has_it(talker_with, folders, prompt, authors_audio):
    host = Host(talker_with(1))
    load(host, 0, "lm", folders["lm"])
    host.add(old=prompt("lm")).step()
    host.preempt("old")
    for _ in range(50):
        assert not host.talker.adapter_loader.load(0, "all", folders["all"])
        time.sleep(0.005)
    host.add(late=prompt("lm")).run()
    assert_same_audio(host.jobs["old"].audio, authors_audio("lm"))
    assert "no LoRA adapter named 'lm'" in host.jobs["late"].end.error


def test_steps_go_on_while_an_adapter_is_read(talker_with, folders, prompt, monkeypatch):
    may_read, read = threading.Event(), adapter_loader.read_adapter
    monkeypatch.setattr(adapter_loader, "read_adapter", lambda *a: may_read.wait(60) and read(*a))
    host = Host(talker_with(1)).add(a=prompt(None))
    while host.live:
        assert not host.talker.adapter_loader.load(0, "lm", folders["lm"])
        host.step()
    may_read.set()
    load(host, 0, "lm", folders["lm"])
    assert len(host.jobs["a"].chunks) == PATCHES


def test_a_failed_load_leaves_the_slot_for_the_next(
    talker_with, folders, prompt, authors_audio, tmp_path
):
    host = Host(talker_with(1))
    with pytest.raises(CheckpointError, match="has no lora_weights"):
        load(host, 0, "all", tmp_path)
    load(host, 0, "lm", folders["lm"])
    assert_same_audio(host.add(a=prompt("lm")).run().jobs["a"].audio, authors_audio("lm"))


def test_the_ledger_refuses_blocks_of_a_slots_former_adapter(
    talker_with, folders, prompt, monkeypatch
):
    monkeypatch.setattr("tests.simulation.sharing_host.cache_salt", lambda prompt: "one for all")
    host = SharingHost(talker_with(1))
    for name in "lm", "all":
        load(host, 0, name, folders[name])
        host.add(**{name: prompt(name, ref_audio=LOW)}).run()
    assert host.jobs["lm"].end.error is None
    assert "do not hold its earlier" in host.jobs["all"].end.error


def test_one_core_is_only_for_the_thread_that_asks():
    def threads_after(*calls):
        seen = []
        thread = threading.Thread(target=lambda: seen.extend(call() for call in calls))
        thread.start()
        thread.join()
        return seen[-1]

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert threads_after(use_one_core, torch.get_num_threads) == 1
        assert threads_after(torch.get_num_threads) == 2
    finally:
        torch.set_num_threads(before)
