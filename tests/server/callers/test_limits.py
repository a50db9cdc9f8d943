"""A caller's `--max-streams` and `--chars-per-minute`, on every protocol."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace as Bag

import httpx
import pytest
from starlette.testclient import TestClient
from wyoming.tts import SynthesizeChunk, SynthesizeStart, SynthesizeStop

from tests.server.drivers import (
    DRIVERS,
    PATIENCE,
    Cartesia,
    HttpStream,
    OmniSocket,
    Realtime,
    RefusedError,
    Wyoming,
    serving,
)
from tests.server.echo import RAW, EchoClient, until
from tests.server.host import CuedClient, app_on
from tests.server.test_every_protocol import SHORT, STALLS, counted, refused
from voxcpm2_talker.cli import main
from voxcpm2_talker.client.errors import BusyError
from voxcpm2_talker.server.callers.limits import ALWAYS_POSSIBLE, Limits

SPEECH, BATCH = "/v1/audio/speech", "/v1/audio/speech/batch"
FORTY = "The next train leaves at platform seven."


def stop_the_clock(service):
    clock = Bag(now=0.0)
    service.limits = Limits(lambda: clock.now)
    return clock


def http_for(keys, *limits, engine=None, **settings):
    """Returns a client with Ann's key, and the clock of her limits."""
    headers = {"Authorization": f"Bearer {keys.add('ann', *limits)}"}
    app = app_on(engine, key_file=keys.path, **settings)
    return TestClient(app, headers=headers), stop_the_clock(app.state.service)


def waits(http, text=FORTY, **fields):
    """Returns the `Retry-After` of a request, or 0 if it was spoken."""
    answer = http.post(SPEECH, json={"input": text} | fields)
    assert answer.status_code in (200, 429), answer.text
    return int(answer.headers.get("Retry-After", 0))


@pytest.mark.parametrize("driver", DRIVERS)
def test_streams(keys, driver):
    ann, ben = keys.add("ann", "--max-streams=1"), keys.add("ben", "--max-streams=1")
    before = counted("refusals_total", cause="caller_streams")
    with serving(engine := EchoClient(), key_file=keys.path, wyoming_caller="ann") as host:
        for present, newcomer in ((HttpStream, driver), (driver, HttpStream)):
            engine.released = False
            with present(host, ann) as first, newcomer(host, ann) as second:
                first.begin(STALLS)
                with refused(429, saying="ann is at its limit of 1 streams"):
                    second.say(SHORT)
                with HttpStream(host, ben) as other:
                    assert other.say(SHORT)
                engine.released = True
                assert first.finish() and second.say(SHORT) and first.say(SHORT)
        engine.released = False
        with driver(host, ann) as leaving:
            leaving.begin(STALLS)
        until(lambda: not (engine.running or host.service.drain.calls))
        with driver(host, ann) as client:
            assert client.say(SHORT)
    assert counted("refusals_total", cause="caller_streams") == before + 2


@pytest.mark.parametrize("driver", DRIVERS)
def test_characters(keys, driver):
    ann, ben = (keys.add(name, "--chars-per-minute=60") for name in ("ann", "ben"))
    with serving(engine := EchoClient(), key_file=keys.path, wyoming_caller="ann") as host:
        clock = stop_the_clock(host.service)
        with driver(host, ann) as client, HttpStream(host, ben) as other:
            assert client.say(FORTY)
            for clock.now, seconds in ((0, 20), (19, 1)):
                with refused(429, saying=f"60 characters a minute now; try again in {seconds} s"):
                    client.say(FORTY)
            assert other.say(FORTY)
            clock.now = 20
            assert client.say(FORTY)
            with refused(400, saying="will never fit"):
                client.say("Go. " * ALWAYS_POSSIBLE)
    assert engine.texts == [FORTY] * 3


def stream_in(client, pieces):
    """Sends a turn in pieces, and reads it to its end."""
    if isinstance(client, OmniSocket):
        for piece in pieces[:-1]:
            client.send(type="input.text", text=piece)
        return client.say(pieces[-1])
    if isinstance(client, Wyoming):
        client.client.send(SynthesizeStart(), *map(SynthesizeChunk, pieces), SynthesizeStop())
        try:
            while client.receive().type != "audio-stop":
                pass
        finally:
            assert client.receive().type == "synthesize-stopped"
        return None
    for piece in (*pieces, ""):
        turn = {"context_id": "turn", "continue": bool(piece), "max_buffer_delay_ms": 60_000}
        client.send(transcript=piece, output_format=RAW, **turn)
    while (event := client.receive())["type"] != "done":
        if event["type"] == "error":
            raise RefusedError(event["status_code"], event["message"])
    return None


@pytest.mark.parametrize("driver", [OmniSocket, Cartesia, Wyoming])
def test_text_that_is_streamed_in_counts_and_its_refusal_ends_one_turn(keys, driver):
    ann = keys.add("ann", "--chars-per-minute=60")
    pieces = ["the next t", "rain leave", "s at platf", "orm twelve"]
    with serving(engine := EchoClient(), key_file=keys.path, wyoming_caller="ann") as host:
        stop_the_clock(host.service)
        with driver(host, ann) as client:
            stream_in(client, pieces)
            with refused(429, saying="try again in 10 s"):  # at its third piece
                stream_in(client, pieces)
            assert client.say("Twenty characters...")
    assert len(engine.texts) == 2


@pytest.mark.parametrize("driver", [OmniSocket, Cartesia, Wyoming])
def test_a_turn_that_outruns_a_full_allowance_is_not_told_to_wait(keys, driver):
    ann = keys.add("ann", "--chars-per-minute=60")
    with serving(EchoClient(), key_file=keys.path, wyoming_caller="ann") as host:
        stop_the_clock(host.service)
        with driver(host, ann) as client, refused(429, saying="80 characters came faster than"):
            stream_in(client, [FORTY[:-1] + " "] * 2)


def test_a_turn_pays_for_the_audio_that_it_got_before_the_limit(keys):
    ann = keys.add("ann", "--chars-per-minute=60")
    with serving(EchoClient(), key_file=keys.path, wyoming_caller="ann") as host:
        stop_the_clock(host.service)
        with Cartesia(host, ann) as client:
            turn = {"context_id": "a", "continue": True, "output_format": RAW, "flush": True}
            for ending in ("flush_done", "error"):
                client.send(transcript=FORTY, **turn)
                while client.receive()["type"] != ending:
                    pass
            with refused(429, saying="in 20 s"):
                client.say(FORTY)


def test_a_realtime_socket_is_one_stream(keys):
    ann = keys.add("ann", "--max-streams=1")
    message = {"role": "user", "content": [{"type": "input_text", "text": STALLS}]}
    with (
        serving(engine := EchoClient(), key_file=keys.path, wyoming_caller="ann") as host,
        Realtime(host, ann) as client,
    ):
        client.begin(STALLS)
        response = {"input": [message], "audio": {"output": {"voice": "alloy"}}}
        client.send(type="response.create", response=response)
        until(lambda: engine.running == 2)


def test_retry_after_is_the_shortest_wait(keys):
    http, clock = http_for(keys, "--chars-per-minute=50")
    assert [waits(http), waits(http)] == [0, 36]
    clock.now = 35
    assert waits(http) == 1
    clock.now = 36
    assert waits(http) == 0
    clock.now = 10_000  # an idle hour saves up no more than a minute's
    assert [waits(http), waits(http)] == [0, 36]


def test_a_text_over_the_allowance_is_spoken_and_paid_off(keys):
    http, clock = http_for(keys, "--chars-per-minute=10")
    assert [waits(http, SHORT), waits(http)] == [0, 36]
    clock.now = 36
    assert [waits(http), waits(http)] == [0, 240]


def test_what_is_refused_or_fails_is_free(keys):
    engine = CuedClient({0: ["fails", "fails at once", "fails"]})
    http, _ = http_for(keys, "--chars-per-minute=40", "--max-streams=1", engine=engine)
    assert http.post(SPEECH, json={"input": FORTY, "voice": "nobody"}).status_code == 400
    for _ in range(2):
        assert http.post(SPEECH, json={"input": FORTY}).status_code == 500
    assert "planted" in http.post(SPEECH, json={"input": FORTY, "stream_format": "sse"}).text
    assert [waits(http), waits(http)] == [0, 60]


def test_a_batch_is_one_stream_and_is_refused_whole(keys):
    def batch(count):
        return http.post(BATCH, json={"items": [{"input": FORTY}] * count})

    http, _ = http_for(keys, "--chars-per-minute=200", "--max-streams=1", limit=2)
    assert batch(4).json()["succeeded"] == 4
    assert (batch(2).status_code, batch(2).headers["Retry-After"]) == (429, "12")
    assert batch(6).status_code == 400 and "will never fit" in batch(6).text
    assert waits(http) == 0


def test_a_batch_and_a_buffered_request_count_against_the_streams(keys):
    ann = keys.add("ann", "--max-streams=1")
    bodies = {SPEECH: {"input": STALLS}, BATCH: {"items": [{"input": STALLS}] * 2}}
    options = {"headers": {"Authorization": f"Bearer {ann}"}, "timeout": PATIENCE}
    with (
        serving(engine := EchoClient(), key_file=keys.path, wyoming_caller="ann") as host,
        httpx.Client(base_url=host.url, trust_env=False, verify=False, **options) as http,
        ThreadPoolExecutor(1) as pool,
    ):
        for route, body in bodies.items():
            engine.released = False
            first = pool.submit(http.post, route, json=body)
            until(lambda: engine.running)
            statuses = [http.post(other, json=each).status_code for other, each in bodies.items()]
            engine.released = True
            assert (statuses, first.result().status_code) == ([429, 429], 200)


def test_a_changed_limit_reaches_an_open_socket(keys):
    ann = keys.add("ann")
    with serving(key_file=keys.path, wyoming_caller="ann") as host, Cartesia(host, ann) as client:
        stop_the_clock(host.service)
        assert client.say(FORTY) and client.say(FORTY)
        keys.run("set", "ann", "--chars-per-minute=40")
        until(lambda: host.service.keys.named("ann").chars_per_minute)
        assert client.say(FORTY)
        with refused(429):
            client.say(FORTY)


def test_say_gets_a_book_through_by_waiting(keys, tmp_path, monkeypatch):
    """Each segment is two minutes' allowance. The client's waits pass on the server's clock."""

    def waited(error, url, message, retry_after):
        clock.now += retry_after
        make_error(error, url, message, 0.01)

    make_error = BusyError.__init__
    monkeypatch.setattr(BusyError, "__init__", waited)
    ann = keys.add("ann", "--chars-per-minute=20", "--max-streams=1")
    lines = [FORTY.replace("seven", word) for word in ("three", "seven", "eight")]
    (book := tmp_path / "book.txt").write_text("\n\n".join(lines))
    with serving(engine := EchoClient(), key_file=keys.path, wyoming_caller="ann") as host:
        clock = stop_the_clock(host.service)
        flags = [f"--file={book}", "--segment-chars=45", f"--url={host.url}", f"--api-key={ann}"]
        assert main(["say", "-o", str(tmp_path / "book.wav"), "--voice=alloy", *flags]) == 0
    assert set(lines) <= set(engine.texts) and clock.now >= 240
