"""Which requests are admitted, and what the engine is told of each live stream."""

import asyncio
from types import SimpleNamespace as Bag

import pytest
from starlette.testclient import TestClient

from tests.server.echo import EchoClient, until
from tests.server.host import CuedClient, app_on, synthesizer_on
from tests.simulation.clockwork import CPU
from tests.synthesis.test_session import run, session_on, spoken
from voxcpm2_talker import Request, TalkerError
from voxcpm2_talker.backends.vllm_omni.frontend import replicas
from voxcpm2_talker.errors import OverloadedError, QueueFullError
from voxcpm2_talker.scheduling import live_stream
from voxcpm2_talker.scheduling.admission import Admission
from voxcpm2_talker.scheduling.capacity import Capacity
from voxcpm2_talker.scheduling.costs import StepCosts
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.synthesis import generations
from voxcpm2_talker.synthesis.session import SynthesisSession

SPEECH, SOCKET = "/v1/audio/speech", "/v1/audio/speech/stream"
STREAMED = {"stream_format": "audio", "response_format": "pcm"}
FIVE = Capacity(CPU, 32)
ONE = Capacity(StepCosts(*(4 * part for part in CPU)), 32)
SLOW = Capacity(StepCosts(*(6 * part for part in CPU)), 32)
THREE_SEGMENTS = {"text": "Gate one. Gate two. Gate six.", "segment_chars": 12}


def admitted(capacity, count=20, timesteps=10, speed=1):
    async def ask():
        synthesizer = synthesizer_on(CuedClient(), capacity=capacity)
        request = Request("One.", inference_timesteps=timesteps, speed=speed)
        sessions = [SynthesisSession(synthesizer, request, "live") for _ in range(count)]
        tries = (session.close().prepare() for session in sessions)
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
        assert all(isinstance(each, OverloadedError | None) for each in outcomes)
        return outcomes.count(None)

    return run(ask())


@pytest.mark.parametrize(
    ("capacity", "options", "want"),
    [
        (FIVE, {}, 5),
        (FIVE, {"speed": 2}, 2),
        (FIVE, {"timesteps": 4}, 13),
        (FIVE, {"timesteps": 100}, 20),
        (Capacity(CPU, 32, prefill=0.005), {}, 4),
        (Capacity(CPU, 32, replicas=3), {}, 15),
        (ONE, {}, 1),
        (SLOW, {}, 20),
        (None, {}, 20),
    ],
)
def test_as_many_streams_are_let_in_as_can_play(capacity, options, want):
    assert admitted(capacity, **options) == want


@pytest.mark.parametrize(("setting", "want"), [("2", 2), ("9", 9), ("auto", 5)])
def test_the_operator_may_set_the_number(monkeypatch, setting, want):
    monkeypatch.setenv("VOXCPM2_TALKER_MAX_LIVE_STREAMS", setting)
    assert admitted(FIVE) == want


@pytest.mark.parametrize("setting", ["0", "-1", "many", "2.5"])
def test_a_bad_number_is_refused_by_name(monkeypatch, setting):
    monkeypatch.setenv("VOXCPM2_TALKER_MAX_LIVE_STREAMS", setting)
    with pytest.raises(TalkerError, match="--max-live-streams"):
        admitted(FIVE)


def test_a_refusal_is_a_429_and_buffered_requests_pass_it():
    engine = EchoClient()
    with TestClient(app_on(engine, capacity=ONE)) as app, app.websocket_connect(SOCKET) as socket:
        socket.send_json({"type": "session.config", "stream_audio": True, "response_format": "pcm"})
        socket.send_json({"type": "input.text", "text": "Please wait here."})
        socket.send_json({"type": "input.done"})
        until(lambda: engine.running)
        refusal = app.post(SPEECH, json={"input": "Hello."} | STREAMED)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
        assert "1 live streams (--max-live-streams)" in refusal.json()["error"]["message"]
        assert app.post(SPEECH, json={"input": "Hello."}).status_code == 200
        engine.released = True
        while "session.done" not in socket.receive().get("text", ""):
            pass
        for _ in range(2):
            assert app.post(SPEECH, json={"input": "Hello."} | STREAMED).status_code == 200


def test_one_who_stops_reading_loses_its_share_and_is_still_spoken_to_the_end(monkeypatch):
    async def stop_reading():
        synthesizer = synthesizer_on(client := CuedClient(), limit=1, capacity=ONE, rows=4)
        await anext(idle := session_on(synthesizer, **THREE_SEGMENTS).close())
        while client.running or synthesizer.admission.live_streams:
            await asyncio.sleep(0.01)
        return await spoken(session_on(synthesizer, "Two.").close()), await spoken(idle)

    for module in (live_stream, generations):
        monkeypatch.setattr(module, "PAUSE_SECONDS", 0.05)
    assert run(stop_reading()) == (["Two."], ["Gate one.", "Gate two.", "Gate six."])


def test_nobody_takes_a_live_streams_permit_between_its_segments(monkeypatch):
    async def ask_all_the_while():
        synthesizer = synthesizer_on(CuedClient(), limit=1, rows=4)
        async for audio in session_on(synthesizer, **THREE_SEGMENTS).close():
            if audio.text != "Gate six.":
                with pytest.raises(QueueFullError):
                    await synthesizer.admission.enter()
        await synthesizer.admission.enter()

    monkeypatch.setattr(generations, "PAUSE_SECONDS", 600)
    run(ask_all_the_while())


def test_a_free_permit_goes_to_a_live_stream_first_and_a_cancelled_wait_loses_none():
    async def queue_up():
        held = await (admission := Admission(1)).enter()
        waiters = None, (gone := LiveStream()), LiveStream(), LiveStream()
        book, left, late, live = (asyncio.create_task(admission.wait(each)) for each in waiters)
        await asyncio.sleep(0)
        left.cancel()
        held.release()
        late.cancel()  # it has just been given the permit
        permit = await live
        assert not book.done() and gone.permits == 0
        permit.release()
        (await book).release()
        await admission.enter()
        with pytest.raises(QueueFullError):
            await admission.enter()

    run(queue_up())


def test_the_engine_learns_who_plays_what_and_how_fast():
    app = TestClient(app_on(engine := EchoClient()))
    body = {"input": THREE_SEGMENTS["text"], "extra_params": {"segment_chars": 12}, "speed": 2}
    app.post(SPEECH, json=body)
    assert engine.deadlines == [None] * 3
    app.post(SPEECH, json=body | STREAMED)
    live_streams, orders, leads, seconds = zip(*sorted(engine.deadlines[3:]), strict=True)
    assert (len(set(live_streams)), orders, leads[0], set(seconds)) == (1, (0, 1, 2), 0, {0.08})


def test_a_lead_is_what_is_unplayed_and_what_is_unsent():
    (fast := LiveStream(speed=2)).record_sent(4, now=10)
    assert fast.deadline(1, unsent=1, now=10.5).lead == 2
    assert fast.deadline(1, unsent=1, now=20).lead == 0.5


def test_the_sentences_of_an_utterance_are_one_live_stream():
    with TestClient(app_on(engine := EchoClient())).websocket_connect(SOCKET) as socket:
        config = {"stream_audio": True, "response_format": "pcm", "split_granularity": "sentence"}
        socket.send_json({"type": "session.config"} | config)
        socket.send_json({"type": "input.text", "text": "Gate one is here. Gate two is here."})
        socket.send_json({"type": "input.done"})
        while "session.done" not in socket.receive().get("text", ""):
            pass
    first, second = engine.deadlines
    assert first.live_stream == second.live_stream and first.order < second.order


def test_vllm_omnis_capacity_is_that_of_its_living_replicas(monkeypatch):
    def report(factor, alive=True):
        return {"alive": alive, "costs": [factor * part for part in CPU], "prefill_seconds": 0}

    reports = Bag(read=lambda: [report(0.5), report(1.5), report(100, alive=False)])
    monkeypatch.setattr(replicas, "Reports", lambda: reports)
    pools, config = [Bag(available_replica_ids=lambda: [0, 1, 4])], Bag(max_num_seqs=32)
    engine = Bag(engine=Bag(stage_pools=pools), vllm_config=Bag(scheduler_config=config))
    assert admitted(replicas.Replicas(engine).capacity()) == 3 * FIVE.streams
