"""`voxcpm2-talker voices` on a folder and on a server, and OpenAI's SDK."""

import re
import shutil
import socket
import threading

import httpx
import numpy as np
import openai
import pytest
import soundfile
import uvicorn

from tests.oracle import LOW
from tests.server.echo import until
from tests.server.host import app_on
from tests.sounds import phone_m4a, piped, speech, written
from voxcpm2_talker.cli import main

KEY = "a-key"
NAME = "Émile #1?"


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path / "store"))
    server = uvicorn.Server(uvicorn.Config(app_on(api_keys=[KEY]), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as sock:
        thread = threading.Thread(target=server.run, args=([sock],))
        thread.start()
        until(lambda: server.started)
        yield f"http://127.0.0.1:{sock.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture(params=["folder", "server"])
def run(request, url, tmp_path, capsys):
    flags = {"folder": [f"--store={tmp_path}/store"], "server": ["--url", url, "--api-key", KEY]}

    def run(*arguments, at=request.param, status=0):
        assert main(["voices", *map(str, arguments), *flags[at]]) == status
        return capsys.readouterr()[status]

    return run


def test_a_voice_is_added_seen_everywhere_exported_whole_and_removed(run, tmp_path):
    shutil.copy(LOW, clip := tmp_path / "clip.wav")
    clip.with_suffix(".txt").write_bytes(b"\xef\xbb\xbfGood morning,\r\nwelcome.\r\n")
    run("add", NAME, clip, "--consent", "form 7")
    assert (
        run("list", at="folder") == run("list", at="server") == f"{NAME}\tGood morning, welcome.\n"
    )
    run("export", NAME.upper(), "-o", out := tmp_path / "out.wav")
    assert all(map(np.array_equal, soundfile.read(out), soundfile.read(LOW)))
    assert out.with_suffix(".txt").read_text() == "Good morning, welcome.\n"
    assert "exists" in run("export", NAME, "-o", out, status=1)
    run("remove", NAME)
    assert run("list", at="folder") == run("list", at="server") == ""


def test_each_fault_is_named(run, tmp_path):
    faults = {
        "not found": ["remove", "nobody"],
        "Voice 'nobody'": ["export", "nobody", "-o", tmp_path / "out.wav"],
        "reserved": ["add", "Default", LOW, "--consent=y"],
        "no slash": ["add", "../x", LOW, "--consent=y"],
        "give a RECORDING": ["add", "a", "--consent=y"],
        "visible character": ["add", "\u200b\u2060", LOW, "--consent=y"],
        "No such file": ["add", "a", tmp_path / "missing.wav", "--consent=y"],
        "cannot be decoded": ["add", "a", __file__, "--consent=y"],
    }
    for cause, arguments in faults.items():
        assert cause in run(*arguments, status=1)
    assert run("list") == "" and not (tmp_path / "out.wav").exists()


def test_a_long_recording_is_cut_and_its_transcript_is_left_out_with_a_remark(run, tmp_path):
    (recording := tmp_path / "talk.m4a").write_bytes(phone_m4a(seconds=40))
    recording.with_suffix(".txt").write_text("All that was said.")
    said = run("add", "a", "--consent=y", recording)
    assert "without a transcript" in said and "would not match" in said
    assert re.search(r"chose 0:\d\d\.\d to 0:\d\d\.\d of 0:40.0, set the level", said)
    assert run("list") == "a\t\n"


def test_a_clip_from_a_pipe_is_saved_whole(run, tmp_path):
    with piped(LOW) as path:
        run("add", "a", path, "--consent=y")
    run("export", "a", "-o", out := tmp_path / "out.wav")
    assert all(map(np.array_equal, soundfile.read(out), soundfile.read(LOW)))


def test_a_training_sets_folder_must_have_a_name_that_json_can_hold(tmp_path, capsys):
    assert main(["voices", "dataset", str(LOW), "-o", f"{tmp_path}/caf\udce9"]) == 1
    assert "not UTF-8" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_the_model_decides_how_much_of_a_clip_is_kept(url, tmp_path, capsys):
    (clip := tmp_path / "clip.wav").write_bytes(written(speech(16_000, 25), 16_000))
    for flags, is_cut in (([], False), (["--model=demo"], True), ([f"--url={url}"], True)):
        assert main(["voices", "add", "a", str(clip), "--consent=y", "--api-key", KEY, *flags]) == 0
        assert ("chose" in capsys.readouterr().out) == is_cut


def test_a_voice_that_is_only_an_adapter_is_listed_and_has_nothing_to_export(run, tmp_path):
    run("add", "a", "--lora=mine", "--consent=y")
    assert run("list") == "a\t\tlora=mine\n"
    assert "no clip to export" in run("export", "a", "-o", tmp_path / "out.wav", status=1)
    assert not (tmp_path / "out.wav").exists()


def test_a_transcript_forges_no_line(run):
    run("add", "a", LOW, "--consent=y", "--ref-text", "One\nb\t\x1b[2J")
    assert run("list") == "a\tOne b  [2J\n"


def test_openais_sdk_gets_an_id_and_only_the_key_and_no_page_gets_the_clip(url, capsys):
    voices = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY).audio.voices
    voice = voices.create(name="Anna", consent="yes", audio_sample=LOW)
    assert (voice.id, voice.name, voice.object) == ("anna", "Anna", "audio.voice")
    key = {"Authorization": f"Bearer {KEY}"}
    with httpx.Client(base_url=f"{url}/v1/audio/voices", trust_env=False) as http:
        answers = [http.get("anna/audio", headers=h) for h in (key, {}, key | {"Origin": "null"})]
    assert [answer.status_code for answer in answers] == [200, 401, 403]
    assert main(["voices", "list", "--url", url]) == 1 and "401" in capsys.readouterr().err
    assert voices.delete(voice.id).deleted
