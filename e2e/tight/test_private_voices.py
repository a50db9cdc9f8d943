"""Two callers on vllm-omni: neither its routes nor its caches show one the other's voice."""

from contextlib import ExitStack

import httpx
import pytest

from e2e.routes import ANY_BODY, routes_of
from e2e.server import ROUTE, body, from_wav, wait_for
from tests.oracle import LOW, assert_same_audio
from tests.sounds import speech, written

VOICES = "/v1/audio/voices"


@pytest.fixture(scope="module")
def callers(tight):
    with ExitStack() as stack:
        clients = []
        for name in ("owner", "stranger"):
            headers = {"Authorization": f"Bearer {tight.keys.add(name)}"}
            stack.callback(tight.keys.run, "remove", name)
            options = {"headers": headers | {"Connection": "close"}, "timeout": 180}
            http = httpx.Client(base_url=tight.url, trust_env=False, **options)
            clients.append(stack.enter_context(http))
        wait_for(lambda: clients[-1].get(VOICES).is_success, "the new keys")
        yield clients


def save(http, name, clip):
    form = {"name": name, "consent": "test"}
    http.post(VOICES, data=form, files={"audio_sample": clip}).raise_for_status()


def speak(tight, http, **options):
    """Returns the audio, and the hits of the prefix cache and of the voice cache."""
    with tight.counting() as gained:
        reply = http.post(ROUTE, json=body("Hi", seed=0, max_new_tokens=2, **options))
    hits = gained["reused_positions_total"], gained["voice_cache_hits_total"]
    return from_wav(reply.raise_for_status().content), hits


def test_no_route_shows_a_private_voice(tight, callers):
    owner, stranger = callers
    save(owner, "x", written(speech(16_000, 3), 16_000))  # `routes_of` fills in this name
    for http in (stranger, tight.http):
        assert "x" not in http.get(VOICES).json()["voices"]
        assert "unknown voice" in http.post(ROUTE, json=body("Hi", voice="x")).text
        for method, path in routes_of(tight):
            reply = http.request(method, path, json=ANY_BODY | {"input": "Hi", "voice": "x"})
            assert reply.is_error or not ("/x" in path or "speech" in path), path
    assert owner.get(f"{VOICES}/x/audio").is_success


def test_only_a_shared_voice_is_cached_across_callers(tight, callers):
    owner, stranger = callers
    clip = written(speech(16_000, 3) * 0.731, 16_000)  # one that the server has not heard
    save(owner, "mine", clip)
    save(tight.http, "ours", clip)
    spoken = [
        speak(tight, owner, voice="mine"),
        speak(tight, owner, voice="mine"),
        speak(tight, stranger, ref_audio=clip),
        speak(tight, owner, voice="ours"),
        speak(tight, stranger, voice="ours"),
    ]
    tight.http.delete(f"{VOICES}/ours").raise_for_status()
    assert [hits for _, hits in spoken] == [(0, 0), (16, 1), (0, 0), (0, 0), (16, 1)]
    for audio, _ in spoken[1:]:
        assert_same_audio(audio, spoken[0][0])


@pytest.mark.parametrize("kind", ["audio_url", "image_url", "video_url"])
def test_tokenize_does_not_tell_whether_a_file_exists(tight, callers, kind):
    """It is vLLM's one route for every caller that takes a URL, which could name a voice's file."""

    def reply_for(path):
        content = [{"type": kind, kind: {"url": path.as_uri()}}]
        reply = callers[1].post(
            "/tokenize", json={"messages": [{"role": "user", "content": content}]}
        )
        return reply.status_code, reply.text.replace(path.name, "")

    assert reply_for(LOW) == reply_for(LOW.with_name("missing.wav"))
