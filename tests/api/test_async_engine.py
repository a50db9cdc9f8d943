"""`AsyncEngine`, and closing either engine."""

import asyncio
import threading
import weakref

import numpy as np
import pytest

from tests.api.test_engine import before_each_step, settle
from tests.oracle import assert_same_audio, loop_of
from tests.server.echo import until
from voxcpm2_talker import AsyncEngine, Engine, GenerationError, RequestError, TalkerError

ENDLESS = {"max_new_tokens": 2000, "inference_timesteps": 2}


@pytest.fixture
def engine(endless):
    return AsyncEngine(endless, device="cpu", max_batch_size=2)


def test_it_speaks_as_engine_does_from_any_event_loop(endless, engine):
    options = {"seed": 3, "max_new_tokens": 4, "speed": 1.25, "sample_rate": 16_000}
    with Engine(endless, device="cpu", max_batch_size=2) as plain:
        want = plain.speak("Hi", **options)
        assert (engine.voices, engine.sample_rate) == (plain.voices, plain.sample_rate)

    async def streamed():
        return [chunk async for chunk in engine.stream("Hi", **options)]

    whole = asyncio.run(engine.speak("Hi", **options))
    many = asyncio.run(engine.speak_many(["Hi", "Hi"], **options))
    chunks = asyncio.run(streamed())
    assert want.seconds == pytest.approx(4 * 0.16 / 1.25, abs=0.02)
    assert {speech.sample_rate for speech in (whole, *many, *chunks)} == {16_000}
    assert [chunk.finish_reason for chunk in chunks][-2:] == [None, "length"]
    for audio in whole.audio, many[1].audio, np.concatenate([chunk.audio for chunk in chunks]):
        assert_same_audio(audio, want.audio)


def test_a_bad_request_is_refused(engine):
    async def main():
        with pytest.raises(RequestError, match="nobody"):
            await engine.speak("Hi", voice="nobody")
        with pytest.raises(RequestError, match="nobody"):
            await anext(engine.stream("Hi", voice="nobody"))
        with pytest.raises(RequestError, match=r"texts\[1\]"):
            await engine.speak_many(["Hi", " "])

    asyncio.run(main())


async def read_on(engine, streams):
    async for _ in engine.stream("Hi", **ENDLESS):
        pass


async def wait_between_chunks(engine, streams):
    streams.append(engine.stream("Hi", **ENDLESS))  # which keeps the generator alive
    await anext(streams[0])
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    "work",
    [
        lambda engine, _: engine.speak("Hi", **ENDLESS),
        lambda engine, _: engine.speak_many(["Hi", "Ho", "Ha"], **ENDLESS),
        read_on,
        wait_between_chunks,
    ],
)
def test_cancelling_a_task_ends_its_request(engine, work):
    steps, streams, handles = [], [], []
    submit = loop_of(engine).submit
    loop_of(engine).submit = lambda arrivals: (handles.extend(arrivals), submit(arrivals))
    has_begun, may_go_on = threading.Event(), threading.Event()

    def hold_the_third_step(*_):
        steps.append(None)
        if len(steps) == 3:
            has_begun.set()
            may_go_on.wait(60)

    async def main():
        task = asyncio.create_task(work(engine, streams))
        await asyncio.to_thread(has_begun.wait, 60)
        await asyncio.sleep(0.05)
        task.cancel()
        await asyncio.wait([task])
        await asyncio.to_thread(until, lambda: all(handle.abandoned for handle in handles))
        may_go_on.set()
        await asyncio.to_thread(settle, engine)
        assert task.cancelled()

    before_each_step(engine, hold_the_third_step)
    asyncio.run(main())
    assert len(steps) < 20 and len(loop_of(engine).talker.registry) == 0


def weak_weights(engine):
    talker = loop_of(engine).talker
    return [weakref.ref(each) for each in (talker, talker.cache, *talker.model.modules())]


def test_closing_frees_the_model_and_fails_an_open_stream(endless):
    with Engine(endless, device="cpu", max_batch_size=2) as engine:
        held = weak_weights(engine)
        stream = engine.stream("Hi", **ENDLESS)
        next(stream)
    assert not any(each() is not None for each in held)
    with pytest.raises(GenerationError, match="the engine is closed"):
        list(stream)
    with pytest.raises(TalkerError, match="the engine is closed"):
        engine.speak("Hi")
    engine.close()


def test_closing_an_async_engine_frees_the_model_and_fails_its_tasks(engine):
    held = weak_weights(engine)

    async def main():
        async with engine:
            stream = engine.stream("Hi", **ENDLESS)
            await anext(stream)
            task = asyncio.create_task(engine.speak("Ho", **ENDLESS))
            await anext(stream)
            await asyncio.sleep(0)
        assert not any(each() is not None for each in held)
        with pytest.raises(GenerationError, match="the engine is closed"):
            await task
        with pytest.raises(TalkerError, match="the engine is closed"):
            await engine.speak("Hi")

    asyncio.run(main())
