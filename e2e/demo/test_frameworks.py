"""Pipecat's, LiveKit's and Cartesia's own clients, judged by ear."""

import base64
import io
import json
import subprocess
from pathlib import Path

import pytest
import soundfile

from e2e.ear import pitch, transcribe, words_of
from e2e.server import BIN, from_pcm
from e2e.voices import voice_of

PYTHON = BIN.parent / "frameworks/bin/python"  # `make test` installs it
NEW_PIPECAT = BIN.parent / "frameworks/pipecat-1.19"
SCRIPTS = Path(__file__).parents[1] / "frameworks"
TEXT = "Sorry, the next train is delayed."
FIRST = "Good morning, welcome. Please wait here. The next train leaves from platform seven today."


@pytest.fixture
def run(demo, tmp_path):
    def run(script, *more):
        command = [PYTHON, SCRIPTS / script, tmp_path / "out.json", demo.url, TEXT, *more]
        with demo.counting():
            ran = subprocess.run(command, capture_output=True, text=True, timeout=600, env={})
            assert ran.returncode == 0, ran.stderr[-4000:]
        return json.loads((tmp_path / "out.json").read_text())

    return run


def assert_heard(result, voice="low"):
    samples, rate = from_pcm(base64.b64decode(result["audio"])), result["rate"]
    assert transcribe(samples, rate) == words_of(TEXT)
    assert voice_of(pitch(samples, rate)) == voice


def heard_on_the_telephone(result):
    file = io.BytesIO(base64.b64decode(result["audio"]))
    samples, rate = soundfile.read(file, format="RAW", subtype="ULAW", samplerate=8000, channels=1)
    return transcribe(samples, rate)


def test_pipecat_and_a_whole_call(run):
    results = run("with_pipecat.py", FIRST, "4")
    interrupted, reply = results.pop("call")
    for result in results.values():
        assert_heard(result)
    assert reply["history"] == TEXT
    assert heard_on_the_telephone(reply) == words_of(TEXT)
    # The caller may have cut into a word, which then counts for one side and not for the other.
    kept, heard = words_of(interrupted["history"]), heard_on_the_telephone(interrupted)
    assert FIRST.startswith(interrupted["history"]) and 3 <= len(kept) <= 7
    assert heard[:3] == kept[:3] and abs(len(heard) - len(kept)) <= 1


@pytest.mark.skipif(not NEW_PIPECAT.is_dir(), reason="needs Pipecat 1.19, from `make test`")
def test_pipecats_realtime_service_with_an_interruption(run):
    interrupted, reply = run("with_pipecat_realtime.py", f"{FIRST} {FIRST}", "7")
    assert_heard(reply)
    assert reply["history"] == TEXT
    heard = transcribe(from_pcm(base64.b64decode(interrupted["audio"])), interrupted["rate"])
    assert heard[:3] == words_of(FIRST)[:3] and len(heard) < 1.5 * len(words_of(FIRST))


def test_livekit(run):
    results = run("with_livekit.py")
    assert "unknown voice 'nobody'" in results.pop("refusal")
    silence = results.pop("no words")
    assert silence["errors"] == [] and 0 < silence["seconds"] < 0.1
    assert "".join(results["socket"]["words"]) == TEXT
    assert_heard(results.pop("default voice"), "high")
    for result in results.values():
        assert_heard(result)


def test_cartesias_sdk(run, demo):
    results = run("with_sdk.py")
    names = demo.http.get("/v1/audio/voices").json()["voices"]
    assert results.pop("voices") == [name for name in names if name != "default"]
    assert results.pop("voice") == "onyx"
    assert results["sse"]["words"] == results["socket"]["words"] == TEXT.split()
    for result in results.values():
        assert_heard(result)
