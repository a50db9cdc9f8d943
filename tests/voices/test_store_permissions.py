"""Only its owner can read the voice store, and no log holds a voice's consent."""

import logging
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

from tests.server.host import app_on
from voxcpm2_talker.cli import main
from voxcpm2_talker.voices.store import StoreReader, VoiceStore

FORMAT_1 = Path(__file__).with_name("store_format_1")
ANNA = FORMAT_1 / "Anna_yes_1798353766.safetensors"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path / "store"))
    usual = os.umask(0o022)
    yield tmp_path / "store"
    os.umask(usual)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def assert_private(store):
    for path in (store, *store.rglob("*")):
        assert mode(path) == (0o700 if path.is_dir() else 0o600), path


def save(store):
    VoiceStore(store).save(np.zeros(8, np.float32), {"name": "Ben", "sample_rate": "8000"})


def write_old_store(store):
    (designed := store / "designed" / ("0" * 16)).mkdir(parents=True)
    for path in FORMAT_1.iterdir():
        shutil.copyfile(path, store / path.name)
    (store / ANNA.name).rename(store / "renamed.safetensors")
    leftovers = store / f"{'a' * 32}.partial", store / ".tmpAb12Cd"
    for path in (*leftovers, designed / "alloy.wav", designed / ".lock"):
        path.write_bytes(b"sound")


def test_a_new_voice_is_private_while_it_is_written_and_after(store, monkeypatch):
    modes = []
    monkeypatch.setattr(os, "fsync", lambda file: modes.append(os.fstat(file).st_mode & 0o777))
    save(store)
    assert modes == [0o600]
    assert_private(store)


@pytest.mark.parametrize("opens", [app_on, lambda: main(["voices", "list"])])
def test_an_earlier_releases_store_becomes_private_and_stays_whole(store, opens):
    write_old_store(store)
    opens()
    assert_private(store)
    contents = {voice.path.read_bytes() for voice in StoreReader(store).voices().values()}
    assert len(contents) == 3 and contents == {path.read_bytes() for path in FORMAT_1.iterdir()}


def test_a_folder_with_other_files_keeps_their_modes_and_its_own(store, tmp_path):
    write_old_store(store)
    others = [store / "model.safetensors", store / "designed" / "logo.svg", tmp_path / "linked"]
    for path in others:
        path.write_bytes(b"not a voice")
    (store / "link_yes_1798353769.safetensors").symlink_to(others[-1])
    app_on()
    assert mode(store) == 0o755 and {mode(path) for path in others} == {0o644}
    assert {mode(voice.path) for voice in StoreReader(store).voices().values()} == {0o600}


def test_an_empty_folder_like_tmp_stays_open(store):
    store.mkdir()
    store.chmod(0o1777)
    save(store)
    assert mode(store) == 0o1777


def test_a_read_only_store_serves_with_warnings_that_name_no_file(store, monkeypatch, caplog):
    def refuse(path, *_):
        raise OSError(30, "Read-only file system", str(path))

    write_old_store(store)
    monkeypatch.setattr(Path, "chmod", refuse)
    monkeypatch.setattr(Path, "replace", refuse)
    assert len(app_on().state.service.synthesizer.voices.saved()) == 3
    assert "stay open to other users: Read-only" in caplog.text
    assert "cannot be undone" in caplog.text and "_yes_" not in caplog.text


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_voice_saved_by_root_belongs_to_the_stores_owner(store):
    store.mkdir()
    os.chown(store, 1234, 1234)
    save(store)
    assert [path.stat().st_uid for path in store.iterdir()] == [1234]


def test_vllm_omnis_own_lines_hold_no_consent(vllm_omni, store, monkeypatch, caplog):
    from tests.voices.test_voice_store import OLD, Host
    from voxcpm2_talker.backends.vllm_omni.config.consent import (
        SPEECH_LOGGER,
        hide_consent_in_logs,
    )

    host = Host(is_ours=False)  # first, since its imports reset the handlers
    logger = logging.getLogger(SPEECH_LOGGER)
    monkeypatch.setattr(logger, "filters", [])
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, SPEECH_LOGGER)
    hide_consent_in_logs()
    host.upload(*OLD, consent="signed by Ms. Secret").raise_for_status()
    (file,) = store.iterdir()
    file.write_bytes(b"damaged")
    Host(is_ours=False)
    assert "Uploaded new voice 'Anna'" in caplog.text and "Could not read voice" in caplog.text
    assert "Secret" in file.name and "Secret" not in caplog.text
