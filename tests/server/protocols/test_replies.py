"""Replies of the speech route, when generations fail and stall and clients leave."""

import asyncio
import base64
import errno
import gc
import json
import tracemalloc
from types import SimpleNamespace as Bag

import pytest

from tests.server.host import PATCH, PROMPTS, CuedClient, app_on
from voxcpm2_talker.server import spool
from voxcpm2_talker.server.config import Cors
from voxcpm2_talker.synthesis.seeds import segment_seed

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

CUT = {"input": "First one. Second one. Third one.", "voice": "alloy"}
CUT["extra_params"] = {"segment_chars": 12}
DELIVERIES = [{}, {"stream_format": "audio"}, {"stream_format": "sse"}]


@pytest.fixture
def ask():
    async def exchange(client, body, leaves_when, origin, keeps, limit):
        unread, got = (
            [json.dumps(body).encode()],
            Bag(status=None, body=b"", size=0, is_whole=False),
        )

        async def receive():
            if unread:
                return {"type": "http.request", "body": unread.pop()}
            while not leaves_when():
                await asyncio.sleep(0.01)
            return {"type": "http.disconnect"}

        async def send(message):
            if "status" in message:
                got.status, got.headers = message["status"], dict(message["headers"])
            else:
                got.body += message["body"] if keeps else b""
                got.size += len(message["body"])
                got.is_whole = not message.get("more_body")

        headers = [(b"content-type", b"application/json"), (b"origin", origin)]
        scope = {"type": "http", "method": "POST", "path": "/v1/audio/speech", "query_string": b""}
        app = app_on(client, limit, cors=Cors(["http://page"]))
        await app(scope | {"headers": headers}, receive, send)
        await asyncio.gather(
            *asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True
        )
        return got

    def ask(client, body, leaves_when=lambda: False, origin=b"http://page", keeps=True, limit=None):
        async def in_time():
            async with asyncio.timeout(120):
                return await exchange(client, body, leaves_when, origin, keeps, limit)

        got = asyncio.run(in_time())
        assert client.running == 0
        return got

    return ask


def content_of(got):
    """Timing decides whether a segment's fade is an event of its own, so events are joined."""
    if not got.headers[b"content-type"].startswith(b"text/event-stream"):
        return got.body
    *deltas, done = [json.loads(line[6:]) for line in got.body.split(b"\n") if line[:5] == b"data:"]
    return b"".join(base64.b64decode(delta["audio"]) for delta in deltas), done


def test_each_segment_has_the_requests_options(ask):
    extra = {"segment_chars": 12, "normalize": False, "lora": "mine", "cfg_value": 1}
    ask(
        client := CuedClient(),
        CUT | {"model": "tts-1", "speed": 2, "seed": 7, "extra_params": extra},
    )
    texts = sorted(map(PROMPTS.tokenizer.encode, ["First one.", "Second one.", "Third one."]))
    assert sorted(p.token_ids[~p.is_audio][2:-1].tolist() for p in client.asked) == texts
    assert {(p.lora, p.cfg_value, len(p.reference) > 0) for p in client.asked} == {
        ("mine", 1, True)
    }
    assert client.asked[0].seed == segment_seed(7, "First one.", 0)


def test_a_text_past_the_limit_is_refused_before_it_is_read(ask):
    """Had it been read, the error would be that it has nothing to speak."""
    got = ask(client := CuedClient(), {"input": "." * 2_000_001})
    assert got.status == 400 and b"the limit is 2000000" in got.body and not client.asked


@pytest.mark.parametrize("delivery", DELIVERIES, ids=str)
@pytest.mark.parametrize(("cue", "status"), [("is refused", 400), ("fails at once", 500)])
def test_a_first_segment_that_fails_gives_its_status_and_no_other_starts(
    ask, delivery, cue, status
):
    got = ask(client := CuedClient({0: [cue]}), CUT | delivery)
    assert got.status == json.loads(got.body)["error"]["code"] == status
    assert len(client.asked) == 1


@pytest.mark.parametrize("delivery", DELIVERIES, ids=str)
def test_a_later_segment_waits_for_room_in_the_queue(ask, delivery):
    assert ask(CuedClient(), CUT | delivery, limit=0).status == 429
    got = ask(client := CuedClient(), CUT | delivery, limit=1)
    assert (got.status, got.is_whole, len(client.asked), client.max_running) == (200, True, 3, 1)
    assert content_of(got) == content_of(ask(CuedClient(), CUT | delivery))


@pytest.mark.parametrize("cue", ["fails", "breaks off", "fails at once"])
def test_a_later_segment_that_fails_never_leaves_speech_that_looks_whole(ask, cue):
    def failing(**fields):
        return ask(CuedClient({1: [cue], 2: ["stalls"]}), CUT | fields)

    assert failing(response_format="flac").status == 500
    raw, events = failing(model="tts-1"), failing(stream=True)
    openai_events = failing(model="tts-1", stream_format="sse")
    assert raw.status == 200 and not raw.is_whole and not openai_events.is_whole
    for got in (events, openai_events):
        last = json.loads(got.body.rpartition(b"data: ")[2])
        assert (last["type"], last["error"]["action"]) == ("speech.audio.error", "discard")
        assert b"speech.audio.done" not in got.body


def test_a_stream_has_all_that_comes_before_a_segment_that_fails(ask):
    raw = CUT | {"stream_format": "audio", "response_format": "pcm"}
    got = ask(CuedClient({1: ["lags"], 2: ["fails at once"]}), raw)
    assert got.body == ask(CuedClient(), raw | {"input": "First one. Second one."}).body
    assert not got.is_whole


def test_a_stream_names_the_failure_at_which_it_ends(ask):
    got = ask(CuedClient({1: ["lags and fails"], 2: ["is refused"]}), CUT | {"stream": True})
    assert json.loads(got.body.rpartition(b"data: ")[2])["error"]["message"].endswith(": planted")


def test_a_buffered_text_fails_as_soon_as_any_segment_does(ask):
    assert ask(CuedClient({0: ["stalls"], 2: ["fails at once"]}), CUT).status == 500


@pytest.mark.parametrize("delivery", DELIVERIES, ids=str)
def test_a_client_that_leaves_stops_segments_that_run_and_segments_that_wait(ask, delivery):
    client = CuedClient({0: ["stalls"], 1: ["stalls"]})
    got = ask(
        client, CUT | delivery | {"response_format": "opus"}, lambda: client.running > 1, limit=2
    )
    assert not got.is_whole and len(client.asked) == 2
    gc.collect()  # an encoder that was left open would now write to its closed file


@pytest.mark.parametrize(("seed", "reason", "generations"), [(None, b"stop", 4), (1, b"length", 3)])
def test_a_capped_segment_is_tried_again_unless_the_seed_is_set(ask, seed, reason, generations):
    got = ask(client := CuedClient({1: ["length"]}), CUT | {"seed": seed})
    assert (got.headers[b"x-finish-reason"], len(client.asked)) == (reason, generations)
    assert got.size == ask(CuedClient(), CUT).size


def test_a_long_buffered_reply_is_not_held_in_memory(ask):
    tracemalloc.start()
    got = ask(CuedClient(patch=PATCH.repeat(10)), CUT | {"input": "Once more. " * 150}, keeps=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert got.size == int(got.headers[b"content-length"]) > 40e6
    assert peak < got.size / 3


@pytest.mark.parametrize("name", ["wav", "mp3"])
def test_a_full_disk_is_a_500(ask, monkeypatch, name):
    def refuse(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(spool.SpooledTemporaryFile, "rollover", refuse)
    got = ask(CuedClient(), CUT | {"response_format": name})
    assert got.status == 500 and b"No space left" in got.body


def test_the_servers_origins_and_request_ids_apply(ask):
    ours, other = ask(CuedClient(), CUT), ask(CuedClient(), CUT, origin=b"http://other")
    assert ours.headers[b"access-control-allow-origin"] == b"http://page"
    assert other.status == 403 and b"access-control-allow-origin" not in other.headers
    assert ours.headers[b"x-request-id"] != other.headers[b"x-request-id"]


@pytest.mark.parametrize(
    "stem", ["a", "\U0001f600" * 999, "\ud800"], ids=["many", "long", "broken"]
)
def test_the_names_of_ignored_fields_stay_a_small_header(ask, stem):
    got = ask(CuedClient(), CUT | {f"{number}{stem}": 1 for number in range(999)})
    names = got.headers[b"x-ignored-fields"]
    assert names.startswith(b"0") and names.endswith(b", ...") and len(names) < 1100
