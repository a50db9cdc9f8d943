"""Audio over HTTP against the authors' package."""

import base64
import json

import pytest
from websockets.sync.client import connect

from e2e.server import ROUTE, from_pcm, from_wav
from tests.checkpoint import REMOTE_CODE_RAN
from tests.oracle import CASES, TEXT, assert_same_audio, cases


@pytest.mark.parametrize("case", CASES)
def test_each_mode_and_option_buffered_and_streamed(server, oracle, clip, case):
    ours, theirs = cases(clip)[case]
    want = oracle.speak(1, **theirs)
    assert_same_audio(server.speak(TEXT, seed=1, **ours), want)
    assert_same_audio(server.stream(TEXT, seed=1, **ours), want)


def test_server_sent_events(server, oracle):
    lines = server.post(TEXT, seed=1, stream=True, response_format="pcm").text.splitlines()
    *deltas, done = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    assert len(deltas) > 1 and done["type"] == "speech.audio.done"
    audio = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert_same_audio(from_pcm(audio), oracle.speak(1))


def test_the_batch_route(server):
    """vllm-omni gives its items no seed, so only their lengths can be known."""
    request = {"items": [{"input": TEXT, "max_new_tokens": patches} for patches in (3, 1)]}
    results = server.http.post(f"{ROUTE}/batch", json=request).json()["results"]
    generations = [from_wav(base64.b64decode(result["audio_data"])) for result in results]
    assert [len(generation) for generation in generations] == [3 * 7680, 7680]


def test_the_websocket(server, oracle):
    config = {"type": "session.config", "seed": 1, "response_format": "pcm", "stream_audio": True}
    audio = b""
    with connect(f"ws://127.0.0.1:{server.port}{ROUTE}/stream", proxy=None) as session:
        for message in (config, {"type": "input.text", "text": TEXT}, {"type": "input.done"}):
            session.send(json.dumps(message))
        while "audio.done" not in str(message := session.recv(timeout=60))[:40]:
            audio += message if isinstance(message, bytes) else b""
    assert_same_audio(from_pcm(audio), oracle.speak(1))


def test_the_log_names_the_talker_and_no_remote_code_ran(server, tiny):
    server.speak("Hi")
    assert server.log.count("talker=voxcpm2-talker device=cpu dtype=float32 graphs=none") == 1
    assert not (tiny / REMOTE_CODE_RAN).exists()
