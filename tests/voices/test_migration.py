"""Stores that released commits wrote open whole, whoever opens them and however many at once."""

import asyncio
import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.server.host import app_on
from voxcpm2_talker import Engine, Request
from voxcpm2_talker.audio.clips import read_at_own_rate
from voxcpm2_talker.cli import main
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER
from voxcpm2_talker.voices import Voices
from voxcpm2_talker.voices.store import StoreReader, VoiceStore

RELEASED = Path(__file__).with_name("released_stores")
OLD = 0.5, "The old one."  # a ramp's level, and its transcript
NEW = 0.25, "The new one."
AFTER_KILLS = {"early": OLD, "midway": OLD, "late": NEW}
SAY = ["say", "One.", "--model=demo", "--device=cpu", "--voice=midway", "--max-new-tokens=2"]


@pytest.fixture
def store(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(RELEASED / getattr(request, "param", "3f9d35d"), tmp_path / "store")


def assert_ramp(clip, level, seconds=1):
    samples, rate = read_at_own_rate(clip)
    assert rate == 8000
    assert np.array_equal(samples, np.arange(8000 * seconds) % 256 / 512 * level)


def assert_voices(saved, expected):
    assert saved.keys() == expected.keys()
    for name, (level, transcript) in expected.items():
        voice = saved[name].read()
        assert (voice.transcript, saved[name].header["consent"]) == (transcript, "yes")
        assert_ramp(voice.clip, level)


def assert_migrated(store):
    assert not list(store.glob("*.spare")) and len(list(store.glob("*.safetensors"))) == 3
    assert_voices(StoreReader(store).voices(), AFTER_KILLS)


@pytest.mark.parametrize(
    ("store", "others"),
    [("3f9d35d", {}), ("7f8859c", {"émile 声": (1, "Café 声")})],
    indirect=["store"],
)
def test_every_saved_and_designed_voice_opens(store, others, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    tensors = {"b": np.ones(3, np.uint8), "a": np.arange(5000).astype(np.uint8)}
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    for _ in ("migrating", "migrated"):
        voices = Voices(model)
        assert_voices(voices.saved(), AFTER_KILLS | others)
        designed = asyncio.run(voices.find(Request("Hi", voice="alloy"), speak=None))
        assert_ramp(designed.clip, 1, seconds=2)


@pytest.mark.parametrize(
    "opens",
    [
        app_on,
        lambda: Engine("demo", device="cpu"),
        lambda: main([*SAY, "-o=out.wav"]),
        lambda: main(["voices", "list"]),
    ],
    ids=["server", "Engine", "say", "voices"],
)
def test_whatever_opens_the_store_migrates_it(store, opens):
    opens()
    assert_migrated(store)


def test_of_two_backups_the_later_is_restored_and_neither_outlives_the_voice(store):
    next(store.glob("Late*.safetensors")).rename(store / "Late_z.spare")
    opened = VoiceStore(store)
    assert_migrated(store)
    assert opened.delete("late") and "late" not in StoreReader(store).voices()


def test_a_file_that_is_no_voice_is_left_alone(store):
    (store / "wheel.spare").write_text("not a voice")
    StoreReader(store)
    assert (store / "wheel.spare").read_text() == "not a voice"


def test_processes_that_open_a_store_at_once_each_see_every_voice(store, tmp_path):
    copies = [shutil.copytree(store, tmp_path / str(number)) for number in range(20)]
    context = multiprocessing.get_context("fork")
    together = context.Barrier(4, timeout=60)

    def open_each():
        for copy in copies:
            together.wait()
            assert_voices(StoreReader(copy).voices(), AFTER_KILLS)

    processes = [context.Process(target=open_each, daemon=True) for _ in range(together.parties)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0] * len(processes)
    for copy in copies:
        assert_migrated(copy)


def test_a_slow_migration_undoes_no_upload_that_another_has_made_meanwhile(store, monkeypatch):
    def replace_late(path, target):
        monkeypatch.undo()
        header = {"name": "Midway", "sample_rate": "8000", "ref_text": "The newest."}
        VoiceStore(store).save(np.zeros(8, np.float32), header)
        return path.replace(target)

    monkeypatch.setattr(Path, "replace", replace_late)
    assert StoreReader(store).voices()["midway"].read().transcript == "The newest."


def test_a_read_only_store_opens_whole_and_follows_a_later_migration(store, monkeypatch, caplog):
    def refuse(path, *_, **__):
        raise OSError(30, "Read-only file system", str(path))

    with monkeypatch.context() as read_only:  # root may write whatever the modes say
        for change in ("replace", "unlink", "chmod"):
            read_only.setattr(Path, change, refuse)
        voices = Voices(DEMO_FOLDER)
        assert_voices(voices.saved(), AFTER_KILLS)
        assert_voices(VoiceStore(store).voices(), AFTER_KILLS)
    assert "cannot be undone: Read-only" in caplog.text and "_yes_" not in caplog.text
    VoiceStore(store).delete("midway")
    assert voices.saved().keys() == {"early", "late"}
