"""The gateway in front of a stand-in for vllm-omni's route, which fails and stalls on cue."""

import asyncio
import base64
import errno
import gc
import json
import tracemalloc
from types import SimpleNamespace as Bag

import numpy as np
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse

from voxcpm2_talker.gateway import Gateway, replies
from voxcpm2_talker.omni.outcomes import begin_outcome

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

PATCH = np.full(7680, 1000, "<i2").tobytes()
USAGE = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
USAGE["input_token_details"] = {"text_tokens": 1, "audio_tokens": 0}
CUT = {"input": "First one. Second one. Third one.", "voice": "alloy"}
CUT["extra_params"] = {"segment_chars": 12}
DELIVERIES = [{}, {"stream_format": "audio"}, {"stream_format": "sse"}]


class Omni:
    """`cues` holds, for a piece's text, what happens at each try before the one that works."""

    def __init__(self, cues=(), patch=PATCH):
        self.cues, self.patch, self.asked, self.running = dict(cues), patch, [], 0

    async def __call__(self, scope, receive, send):
        self.asked.append(body := await Request(scope, receive).json())
        cues = self.cues.get(body["input"])
        cue = cues.pop(0) if cues else None
        if isinstance(cue, int):
            response = JSONResponse({"error": {"message": "refused", "code": cue}}, cue)
        else:
            events = (f"data: {json.dumps(event)}\n\n" async for event in self.events(cue))
            response = StreamingResponse(events, media_type="text/event-stream")
        self.running += 1
        await response(scope, receive, send)
        self.running -= 1

    async def events(self, cue):
        outcome = begin_outcome()
        if cue in ("lags", "lags and fails"):
            await self.wait_for_the_others()
            cue = None if cue == "lags" else "fails"
        for _ in range(0 if cue == "fails at once" else 2):
            yield {"type": "speech.audio.delta", "audio": base64.b64encode(self.patch).decode()}
            await asyncio.sleep(0)
        if cue == "stalls":
            await asyncio.Event().wait()
        if cue in ("fails", "fails at once"):
            yield {"type": "speech.audio.error", "error": {"message": "planted"}}
        elif cue != "breaks off":
            outcome.finish_reason = cue or "stop"
            yield {"type": "speech.audio.done", "usage": USAGE}

    async def wait_for_the_others(self):
        while len(self.asked) < 3 or self.running > 1:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)  # room for a gateway to end too early


@pytest.fixture
def ask(tiny):
    config = Bag(model=str(tiny), revision=None, allowed_media_domains=None)
    config.allowed_local_media_path = ""
    engine = Bag(model_config=config, vllm_config=Bag(scheduler_config=Bag(max_num_seqs=32)))
    args = Bag(api_key=None, allow_credentials=False)
    args.allowed_origins, args.allowed_methods, args.allowed_headers = ["http://page"], ["*"], ["*"]
    app = Bag(state=Bag(engine_client=engine, args=args), exception_handlers={})

    async def exchange(omni, body, leaves_when, origin, keeps):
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
        scope = {"type": "http", "method": "POST", "path": "/v1/audio/speech", "app": app}
        await Gateway(omni)(scope | {"headers": headers}, receive, send)
        await asyncio.gather(
            *asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True
        )
        return got

    def ask(omni, body, leaves_when=lambda: False, origin=b"http://page", keeps=True):
        async def in_time():
            async with asyncio.timeout(120):
                return await exchange(omni, body, leaves_when, origin, keeps)

        got = asyncio.run(in_time())
        assert omni.running == 0
        return got

    return ask


def content_of(got):
    """Timing decides whether a piece's fade is an event of its own, so events are joined."""
    if not got.headers[b"content-type"].startswith(b"text/event-stream"):
        return got.body
    *deltas, done = [json.loads(line[6:]) for line in got.body.split(b"\n") if line[:5] == b"data:"]
    return b"".join(base64.b64decode(delta["audio"]) for delta in deltas), done


def test_a_piece_is_asked_for_without_what_the_gateway_does_itself(ask):
    extra = {"segment_chars": 12, "normalize": False, "lora": "mine", "cfg_value": 1}
    ask(omni := Omni(), CUT | {"model": "tts-1", "speed": 2, "seed": 7, "extra_params": extra})
    assert sorted(body["input"] for body in omni.asked) == [
        "First one.",
        "Second one.",
        "Third one.",
    ]
    assert omni.asked[0] == {
        "input": "First one.",
        "voice": "alloy",
        "seed": 7,
        "extra_params": {"lora": "mine", "cfg_value": 1},
        "word_timestamps": False,
        "response_format": "pcm",
        "stream_format": "sse",
    }


def test_a_text_past_the_limit_is_refused_before_it_is_read(ask):
    """Had it been read, the error would be that it has nothing to speak."""
    got = ask(omni := Omni(), {"input": "." * 2_000_001})
    assert got.status == 400 and b"the limit is 2000000" in got.body and not omni.asked


@pytest.mark.parametrize("delivery", DELIVERIES, ids=str)
@pytest.mark.parametrize(("cue", "status"), [(429, 429), (400, 400), ("fails at once", 500)])
def test_a_first_piece_that_fails_gives_its_status_and_no_other_starts(ask, delivery, cue, status):
    got = ask(omni := Omni({"First one.": [cue]}), CUT | delivery)
    assert got.status == json.loads(got.body)["error"]["code"] == status
    assert len(omni.asked) == 1


@pytest.mark.parametrize("delivery", DELIVERIES, ids=str)
def test_a_later_piece_waits_for_room_in_the_queue(ask, delivery):
    got = ask(omni := Omni({"Second one.": [429, 429]}), CUT | delivery)
    assert (got.status, got.is_whole, len(omni.asked)) == (200, True, 5)
    assert content_of(got) == content_of(ask(Omni(), CUT | delivery))


@pytest.mark.parametrize("cue", ["fails", "breaks off", 500])
def test_a_later_piece_that_fails_never_leaves_a_take_that_looks_whole(ask, cue):
    def failing(**fields):
        return ask(Omni({"Second one.": [cue], "Third one.": ["stalls"]}), CUT | fields)

    assert failing(response_format="flac").status == 500
    raw, events = failing(model="tts-1"), failing(stream=True)
    openai_events = failing(model="tts-1", stream_format="sse")
    assert raw.status == 200 and not raw.is_whole and not openai_events.is_whole
    for got in (events, openai_events):
        last = json.loads(got.body.rpartition(b"data: ")[2])
        assert (last["type"], last["error"]["action"]) == ("speech.audio.error", "discard")
        assert b"speech.audio.done" not in got.body


def test_a_stream_has_all_that_comes_before_a_piece_that_fails(ask):
    raw = CUT | {"stream_format": "audio", "response_format": "pcm"}
    got = ask(Omni({"Second one.": ["lags"], "Third one.": [500]}), raw)
    assert got.body == ask(Omni(), raw | {"input": "First one. Second one."}).body
    assert not got.is_whole


def test_a_stream_names_the_failure_at_which_it_ends(ask):
    got = ask(
        Omni({"Second one.": ["lags and fails"], "Third one.": [400]}), CUT | {"stream": True}
    )
    assert json.loads(got.body.rpartition(b"data: ")[2])["error"]["message"] == "planted"


def test_a_buffered_text_fails_as_soon_as_any_piece_does(ask):
    assert ask(Omni({"First one.": ["stalls"], "Third one.": [500]}), CUT).status == 500


@pytest.mark.parametrize("delivery", DELIVERIES, ids=str)
def test_a_client_that_leaves_stops_pieces_that_run_and_pieces_that_wait(ask, delivery):
    omni = Omni({"First one.": ["stalls"], "Second one.": ["stalls"], "Third one.": [429] * 9999})
    got = ask(omni, CUT | delivery | {"response_format": "opus"}, lambda: len(omni.asked) >= 3)
    assert not got.is_whole
    gc.collect()  # an encoder that was left open would now write to its closed file


@pytest.mark.parametrize(("seed", "reason", "takes"), [(None, b"stop", 4), (1, b"length", 3)])
def test_a_capped_piece_is_tried_again_unless_the_seed_is_set(ask, seed, reason, takes):
    got = ask(omni := Omni({"Second one.": ["length"]}), CUT | {"seed": seed})
    assert (got.headers[b"x-finish-reason"], len(omni.asked)) == (reason, takes)
    assert got.size == ask(Omni(), CUT).size


def test_a_long_buffered_take_is_not_held_in_memory(ask):
    tracemalloc.start()
    got = ask(Omni(patch=PATCH * 10), CUT | {"input": "Once more. " * 150}, keeps=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert got.size == int(got.headers[b"content-length"]) > 40e6
    assert peak < got.size / 3


@pytest.mark.parametrize("name", ["wav", "mp3"])
def test_a_full_disk_is_a_500(ask, monkeypatch, name):
    def refuse(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(replies, "MAX_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(replies.SpooledTemporaryFile, "rollover", refuse)
    got = ask(Omni(), CUT | {"response_format": name})
    assert got.status == 500 and b"No space left" in got.body


def test_the_servers_origins_and_request_ids_apply(ask):
    ours, other = ask(Omni(), CUT), ask(Omni(), CUT, origin=b"http://other")
    assert ours.headers[b"access-control-allow-origin"] == b"http://page"
    assert b"access-control-allow-origin" not in other.headers
    assert ours.headers[b"x-request-id"] != other.headers[b"x-request-id"]


@pytest.mark.parametrize(
    "stem", ["a", "\U0001f600" * 999, "\ud800"], ids=["many", "long", "broken"]
)
def test_the_names_of_ignored_fields_stay_a_small_header(ask, stem):
    got = ask(Omni(), CUT | {f"{number}{stem}": 1 for number in range(999)})
    names = got.headers[b"x-ignored-fields"]
    assert names.startswith(b"0") and names.endswith(b", ...") and len(names) < 1100
