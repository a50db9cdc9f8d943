"""The upload of a recording: its reply, its limits and its child process."""

import asyncio
import base64
import os
import signal
import subprocess
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from starlette.testclient import TestClient

from tests.oracle import LOW
from tests.server.echo import until
from tests.server.host import app_on
from tests.sounds import hiss, speech, written
from voxcpm2_talker.audio.clips import read_at_own_rate
from voxcpm2_talker.scheduling.admission import Admission
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.server.preparation.job import Job
from voxcpm2_talker.server.preparation.pool import MAX_UPLOADS, prepare_in_child, upload_slot

ROUTE = "/v1/audio/voices"
URL = "http://127.0.0.1"
FORM = {"name": "Anna", "consent": "yes"}
LONG = written(speech(8000, 75), 8000)


@pytest.fixture
def http(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path))
    return TestClient(app_on(), base_url=URL)


@pytest.fixture
def stopped_children(monkeypatch):
    """Stops each child process as it starts, so that its work lasts as long as a test needs."""
    children = []

    class Stopped(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.send_signal(signal.SIGSTOP)
            children.append(self)

    monkeypatch.setattr(subprocess, "Popen", Stopped)
    yield children
    for child in children:
        child.kill()


def upload(http, recording, **fields):
    return http.post(ROUTE, data=FORM | fields, files={"audio_sample": recording})


def test_the_reply_says_which_stretch_was_saved(http):
    reply = upload(http, LONG, ref_text="All of it.").json()
    samples, rate = read_at_own_rate(http.get(f"{ROUTE}/anna/audio").content)
    chosen = reply["recording"]
    assert (chosen["seconds"], chosen["is_cut"], chosen["is_levelled"]) == (75, True, True)
    source = speech(rate, 75)[round(chosen["start"] * rate) : round(chosen["end"] * rate)]
    assert 2 < len(samples) / rate <= 4 and np.corrcoef(samples, source)[0, 1] > 0.99
    assert "ref_text" not in reply["voice"] and "transcript" in reply["remarks"][0]


def test_a_preview_can_be_spoken_with_and_saves_nothing(http):
    files = {"audio_sample": written(speech(8000, 25), 8000)}
    reply = http.post(ROUTE, data={"preview": "true"}, files=files).json()
    samples, rate = read_at_own_rate(base64.b64decode(reply["ref_audio"].partition(",")[2]))
    assert len(samples) <= 4 * rate and not http.get(ROUTE).json()["uploaded_voices"]
    fields = {name: reply[name] for name in ("ref_audio", "ref_text")}
    assert http.post("/v1/audio/speech", json={"input": "Hello."} | fields).is_success


def test_unknown_fields_are_named(http):
    assert "x-ignored-fields" not in upload(http, LOW.read_bytes(), denoise="false").headers
    response = upload(http, LOW.read_bytes(), whisper="someone/else", transcript="Hello.")
    assert response.is_success and response.headers["x-ignored-fields"] == "whisper, transcript"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "audio_sample holds no speech"),
        ({"denoise": "True"}, "audio_sample holds no speech"),  # from a child
        ({"denoise": "please"}, "denoise must be true or false"),
        ({"name": "\u200b\u200d \ufeff"}, "visible character"),
    ],
)
def test_a_refusal_names_its_cause_and_saves_nothing(http, tmp_path, fields, cause):
    response = upload(http, written(hiss(8000, 9), 8000), **fields)
    assert response.status_code == 400 and cause in response.text
    assert not list(tmp_path.iterdir())


def test_a_body_past_the_limit_is_refused_unread(http):
    headers = {"Content-Type": "multipart/form-data; boundary=a", "Content-Length": str(513 << 20)}
    response = http.post(ROUTE, content=b"", headers=headers)
    assert response.status_code == 413 and "512 MiB" in response.text


def test_one_upload_too_many_gets_a_429(http):
    with ExitStack() as others:
        for _ in range(MAX_UPLOADS):
            others.enter_context(upload_slot())
        assert upload(http, LOW.read_bytes()).status_code == 429
    assert upload(http, LOW.read_bytes()).is_success


def test_a_child_has_a_low_priority_and_is_killed_when_its_client_leaves(http, stopped_children):
    request = httpx.Request("POST", URL + ROUTE, data=FORM, files={"audio_sample": LONG})
    messages = [{"type": "http.request", "body": request.read()}]
    lowered = min(os.getpriority(os.PRIO_PROCESS, 0) + 10, 19)

    def has_a_lowered_child():
        return any(os.getpriority(os.PRIO_PROCESS, c.pid) == lowered for c in stopped_children)

    async def receive():
        if messages:
            return messages.pop()
        await asyncio.to_thread(until, has_a_lowered_child)
        messages.append({"type": "http.disconnect"})
        return messages[0]

    async def send(message):
        pass

    headers = [(name.lower(), value) for name, value in request.headers.raw]
    scope = {"type": "http", "method": "POST", "path": ROUTE, "query_string": b""}
    asyncio.run(http.app(scope | {"headers": headers, "scheme": "http"}, receive, send))
    assert messages == [{"type": "http.disconnect"}]
    until(lambda: stopped_children[0].returncode == -signal.SIGKILL)
    assert not http.get(ROUTE).json()["uploaded_voices"]


def test_a_child_uses_only_idle_cores_once_there_is_a_live_stream(stopped_children, tmp_path):
    async def main(file):
        admission, stream = Admission(None), LiveStream()
        work = asyncio.create_task(prepare_in_child(file, Job(10), admission))
        await asyncio.to_thread(until, lambda: stopped_children)
        await asyncio.sleep(0.3)
        assert os.sched_getscheduler(stopped_children[0].pid) == os.sched_getscheduler(0)
        await admission.enter(stream)
        await asyncio.to_thread(
            until, lambda: os.sched_getscheduler(stopped_children[0].pid) == os.SCHED_IDLE
        )
        work.cancel()

    with (tmp_path / "recording").open("w+b") as file:
        asyncio.run(main(file))
