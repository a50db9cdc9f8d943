"""`SynthesisSession`, for a text that grows, and the limit on generations in flight."""

import asyncio

import pytest

from tests.server.host import CuedClient, synthesizer_on
from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.errors import QueueFullError
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.session import SynthesisSession


def session_on(synthesizer, text, **options):
    return SynthesisSession(synthesizer, Request(text, voice="alloy", **options), "live")


async def spoken(session):
    return [e.text async for e in session if isinstance(e, Audio) and e.ends_segment]


def run(work):
    return asyncio.run(asyncio.wait_for(work, 120))


def test_text_is_spoken_when_it_is_flushed_and_the_session_ends_when_it_is_closed():
    async def write():
        session = session_on(synthesizer_on(client := CuedClient()), "Gate")
        reader = asyncio.create_task(spoken(session))
        session.push(" one.")
        await asyncio.sleep(0.1)
        assert not client.asked
        session.flush()
        while not session.usage.patches or client.running:
            await asyncio.sleep(0.01)
        assert session.finish_reason is None and not reader.done()
        for text in ("Gate two.", " ...", "Gate six."):
            session.push(text)
            session.flush()
        session.close()
        with pytest.raises(RequestError, match="closed"):
            session.push("more")
        return await reader, session.finish_reason

    assert run(write()) == (["Gate one.", "Gate two.", "Gate six."], "stop")


def test_text_that_arrives_after_the_cap_is_spent_ends_it_as_length():
    async def write():
        session = session_on(synthesizer_on(CuedClient()), "One.", max_new_tokens=2)
        session.flush()
        while not (await anext(session)).ends_segment:
            pass
        session.push("Two.")
        return await spoken(session.close()), session.finish_reason

    assert run(write()) == ([], "length")


@pytest.mark.parametrize("has_begun", [True, False])
def test_cancel_ends_the_iteration_and_frees_the_permit(has_begun):
    async def interrupt():
        synthesizer = synthesizer_on(client := CuedClient({0: ["stalls"] * has_begun}), limit=1)
        await (session := session_on(synthesizer, "One.").close()).prepare()
        if has_begun:
            await anext(session)
        with pytest.raises(QueueFullError):
            await session_on(synthesizer, "Two.").close().prepare()
        session.cancel()
        assert await spoken(session) == []
        await asyncio.sleep(0.01)
        assert client.running == 0
        return await spoken(session_on(synthesizer, "Two.").close())

    assert run(interrupt()) == ["Two."]


def test_a_client_that_stops_holds_no_permit_and_loses_nothing():
    async def stop_reading():
        synthesizer = synthesizer_on(client := CuedClient(), limit=1)
        await anext(stopped := session_on(synthesizer, "One. " * 50, segment_chars=4).close())
        while synthesizer.admission.live_streams or len(client.asked) < synthesizer.ahead:
            await asyncio.sleep(0.01)
        assert await spoken(session_on(synthesizer, "Two.").close()) == ["Two."]
        assert len(client.asked) == synthesizer.ahead + 1
        return await spoken(stopped)

    assert run(stop_reading()) == ["One."] * 50


def test_a_refused_request_keeps_no_permit():
    async def refuse():
        synthesizer = synthesizer_on(CuedClient(), limit=1)
        for options in ({"lora": "nobody"}, {"ref_audio": b"no clip"}):
            with pytest.raises(RequestError):
                await session_on(synthesizer, "One.", **options).close().prepare()
        return await spoken(session_on(synthesizer, "Two.").close())

    assert run(refuse()) == ["Two."]


def test_newcomers_who_never_stop_asking_cannot_starve_a_text_that_is_playing():
    async def pester(synthesizer):
        while True:
            with pytest.raises(QueueFullError):
                await synthesizer.admission.enter()
            await asyncio.sleep(0)

    async def play():
        client = CuedClient({index: ["is slow"] for index in range(6)})
        synthesizer = synthesizer_on(client, limit=1)
        session = session_on(synthesizer, "One. " * 6, segment_chars=4).close()
        await session.prepare()
        newcomers = asyncio.create_task(pester(synthesizer))
        while len(client.asked) < 6:
            await anext(session)
        assert not newcomers.done()
        newcomers.cancel()
        await spoken(session)
        return client.max_running

    assert run(play()) == 1


def test_the_demo_states_that_it_speaks_twelve_words_at_a_time():
    def segments(text, **options):
        return run(spoken(session_on(synthesizer_on(CuedClient()), text, **options).close()))

    twelve, short = "platform " * 11 + "one.", "It is on. "
    assert segments(twelve) == [twelve]
    assert [len(text.split()) for text in segments(short * 5 + "at " * 13)] == [12, 3, 12, 1]
    assert len(segments(short * 5, segment_chars=300)) == 1
