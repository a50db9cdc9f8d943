"""The host works beside a device that finishes as late as it may, and the audio stays the same."""

import pytest
import torch

from tests.core.late_device import LateDevice
from tests.host import SHAPE, Host
from tests.oracle import HIGH, LOW
from tests.recorder import Recorder
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.state.noise import PATCHES_PER_DRAW

DECODE = ["send", "index_select", "whole", "fetch"]


@pytest.fixture(scope="module")
def captured(model):
    talker = Talker(model, SHAPE, 6)
    talker.capture(Recorder())
    return talker


@pytest.fixture
def device(captured, monkeypatch):
    device = LateDevice(captured, monkeypatch)
    yield device
    device.finish()
    captured.registry.release(list(captured.registry))


class PatientHost(Host):
    def give_back(self, blocks):
        """Lets the device finish first, since this host, unlike a real one, writes the cache."""
        self.talker.finish()
        super().give_back(blocks)


def staggered(host, prompt):
    """Runs several prefills in one step, steps that wait for nothing, and reused slots."""
    host.add(a=prompt(patches=6), b=prompt("Short", 1, ref_audio=LOW)).step()
    host.add(c=prompt("Cloned", ref_audio=HIGH), d=prompt("On", ref_audio=LOW, ref_text="a "))
    host.step(["c", "d"], limit=5)
    host.step(["c", "d"], limit=5)
    host.add(e=prompt("Fewer steps", inference_timesteps=3)).step()
    host.preempt("a")
    host.step()
    host.add(f=prompt("x" * 150, 1), g=prompt("y" * 150, 1)).step()
    return host.run().jobs


def test_the_audio_is_that_of_a_prompt_device(captured, device, prompt):
    late = staggered(PatientHost(device), prompt)
    for req_id, job in staggered(Host.padded(captured), prompt).items():
        assert late[req_id].end.finish_reason == "length"
        assert torch.equal(late[req_id].audio, job.audio)


@pytest.mark.parametrize("bundle", [0, 2], ids=["rewrites too early", "reads too early"])
def test_a_host_that_does_not_wait_is_found_out(device, prompt, bundle):
    device.bundles[bundle]._copied.synchronize = lambda: None
    host = PatientHost(device).add(a=prompt(ref_audio=LOW)).run()
    with pytest.raises(AssertionError):
        host.assert_equal_to_solo()


@pytest.mark.parametrize("streams", [1, 5])
def test_a_step_copies_once_each_way_and_waits_once(device, prompt, streams):
    host = PatientHost(device).add(**{f"r{i}": prompt(seed=i) for i in range(streams)})
    host.step()
    host.step()
    assert device.log == [*DECODE, "wait", "index_copy_"]
    assert len(device.queue) == 1, "the states are put away while the host goes on"


def test_a_decode_is_launched_without_waiting_for_the_prefill(device, prompt):
    host = PatientHost(device).add(playing=prompt())
    host.step()
    host.add(new=prompt()).step()
    assert device.log == ["noise", "zero_", "send", "text", *DECODE, "wait", "index_copy_"]


def test_a_second_prefill_waits_for_the_first_ones_copy_and_not_for_its_replay(device, prompt):
    PatientHost(device).add(a=prompt(ref_audio=LOW)).step(limit=20)
    assert device.log[-5:] == ["send", "prefill", "wait", "send", "text"]
    assert len(device.queue) == 3


def test_noise_is_drawn_between_launch_and_wait(device, prompt):
    host, logs = PatientHost(device).add(a=prompt(patches=3 * PATCHES_PER_DRAW)), []
    host.step()
    for _ in range(2 * PATCHES_PER_DRAW):
        host.step()
        logs.append(list(device.log))
    assert [log for log in logs if "noise" in log] == 2 * [
        [*DECODE, "noise", "wait", "index_copy_"]
    ]
