"""Designing a built-in voice, and what the adapter says without the gateway."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.server import ROUTE, wait_for
from tests.oracle import LOW, assert_same_audio
from voxcpm2_talker import Engine
from voxcpm2_talker.voices.design import ATTEMPTS

HI = {"text": "Hi", "seed": 0, "max_new_tokens": 3}
# With these names' seeds, the tiny checkpoint's noise lasts long enough to be kept.
FIRST, SECOND = "verse", "echo"


def kept(server, name):
    return list(server.log_path.parent.glob(f"voices/designed/*/{name}.wav"))


def test_a_burst_of_first_uses_designs_once_and_python_has_that_voice(server, tiny, monkeypatch):
    with server.counting() as gained, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: server.speak(**HI, voice=FIRST), range(8)))
    assert 8 < gained["takes_total.stop"] + gained["takes_total.length"] <= 8 + ATTEMPTS
    (clip,) = kept(server, FIRST)
    generation = server.speak(**HI, voice=FIRST)
    assert_same_audio(generation, server.speak(**HI, ref_audio=clip))
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(clip.parents[2]))
    assert_same_audio(Engine(tiny, device="cpu").speak(**HI, voice=FIRST).audio, generation)


def test_a_design_goes_on_when_its_first_caller_leaves(server):
    body = json.dumps({"input": "Hi", "voice": SECOND})
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    begun = server.log.count("step prefill=1")
    with socket.create_connection(("127.0.0.1", server.port)) as caller:
        caller.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_for(lambda: server.log.count("step prefill=1") > begun, "the design to begin")
    wait_for(lambda: kept(server, SECOND), "the design to be kept")
    want = server.speak(**HI, ref_audio=kept(server, SECOND)[0])
    assert_same_audio(server.speak(**HI, voice=SECOND), want)


def test_the_listing_has_the_built_in_names(server):
    assert {"alloy", "default", "marin"} <= set(
        server.http.get("/v1/audio/voices").json()["voices"]
    )


@pytest.mark.parametrize("extra", [{"segment_chars": 100}, {"normalize": True}])
def test_what_only_the_gateway_does_is_refused(server, extra):
    response = server.post("Hi", extra_params=extra)
    assert response.status_code == 400 and "needs `voxcpm2-talker serve`" in response.text


def test_asking_the_gateway_for_nothing_is_fine(server):
    generation = server.speak(**HI, extra_params={"segment_chars": 0, "normalize": False})
    assert_same_audio(generation, server.speak(**HI))


def test_an_upload_is_private_and_its_consent_is_not_logged(server):
    server.upload("private", LOW.read_bytes(), consent="signed by Ms. Secret").raise_for_status()
    server.http.delete("/v1/audio/voices/private").raise_for_status()
    assert (server.log_path.parent / "voices").stat().st_mode & 0o777 == 0o700
    assert "Uploaded new voice 'private'" in server.log and "Secret" not in server.log
    assert "Origin and Host are checked only with --middleware" in server.log
