"""The order, the bound, the voice, the attempts and the joins of a long text, with no model."""

import asyncio

import numpy as np
import pytest

from tests.synthesis.test_session import run
from voxcpm2_talker import GenerationError, Request, RequestError
from voxcpm2_talker.scheduling.admission import Admission
from voxcpm2_talker.solver import DEFAULT_SOLVER
from voxcpm2_talker.synthesis.buffering.text_buffer import TextBuffer
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.synthesis.session import SynthesisSession
from voxcpm2_talker.synthesis.source import BuiltPrompt
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE

RATE, PATCH = 1000, 160
TEXT = " ".join(f"Go to {number}." for number in range(10, 20))


class Source:
    """Fills each segment with its number. Later segments end first, and `asked` is in order."""

    patch_samples = PATCH
    ahead = 4
    watermarker = None
    segment_size = DEFAULT_SIZE

    def __init__(self, patches=2, reason="stop", rate=RATE, chunks=None):
        self.sample_rate = rate
        self.admission = Admission(None)
        self._asked = []
        self._chunks = chunks or self._numbered
        self._patches = patches
        self._reason = reason

    @property
    def asked(self):
        return [request for _, request in sorted(self._asked, key=lambda pair: pair[0])]

    def solver_of(self, request):
        return DEFAULT_SOLVER

    async def apply_voice(self, request):
        return request

    async def read_clip(self, clip):
        return clip

    def build_prompt(self, request, clip):
        return BuiltPrompt(request)

    async def generate(self, request, request_id, deadline):
        index = int(request_id.rpartition("-")[2])
        self._asked.append((index, request))
        await asyncio.sleep(0.002 * (3 - index % 4))
        for chunk in self._chunks(index, request):
            yield chunk

    def _numbered(self, index, request):
        for _ in range(min(self._patches, request.max_new_tokens or self._patches)):
            yield Chunk(np.full(PATCH, index + 1, np.float32))
        if self._reason == "error":
            raise GenerationError("planted")
        yield Chunk(np.empty(0, np.float32), self._reason)


def session_of(source, text=TEXT, pace="live", voice="alloy", segment_chars=10, **options):
    request = Request(text, voice=voice, segment_chars=segment_chars, **options)
    return SynthesisSession(source, request, pace).close()


def finish(session):
    async def samples():
        return np.concatenate([audio.samples async for audio in session])

    return run(samples())


def asked_for(patches=2, **options):
    source = Source(patches)
    finish(session_of(source, **options))
    return source.asked


def test_segments_come_out_in_order_whenever_they_end():
    source = Source()
    audio = finish(session := session_of(source))
    assert " ".join(request.text for request in source.asked) == TEXT
    assert list(audio[PATCH :: 2 * PATCH]) == list(range(1, 11))
    assert (len(audio), session.finish_reason) == (20 * PATCH, "stop")


def test_the_first_segment_streams_alone_and_the_rest_wait_for_the_client():
    async def started(session, count):
        session.start()
        while len(source.asked) < count:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.05)  # room for one too many
        return len(source.asked)

    async def read_slowly():
        session = session_of(source)
        await session.prepare()
        assert await started(session, 1) == 1
        assert len((await anext(session)).samples) > 0.9 * PATCH
        assert await started(session, 4) == await started(session, 4) == 4
        while not (await anext(session)).ends_segment:
            pass
        assert await started(session, 5) == 5
        await session.aclose()

    source = Source()
    run(read_slowly())


@pytest.mark.parametrize("size", [1, 7, 100, 7680])
def test_joins_have_no_step_and_change_nothing_else(size):
    def chunks(index, request):
        level = np.full(7680, (1, -1)[index], np.float32)
        return [*map(Chunk, np.split(level, range(size, 7680, size))), Chunk(level[:0], "stop")]

    audio = finish(session_of(Source(rate=48_000, chunks=chunks), "One. Two.", segment_chars=4))
    assert np.abs(np.diff(audio)).max() < 0.01
    assert len(audio) == 2 * 7680
    assert (audio[:7440] == 1).all() and (audio[7920:-240] == -1).all()


def test_without_a_clip_the_opening_becomes_the_voice():
    first, second, *rest = asked_for(patches=10, voice=None, instructions="calm")
    assert first.ref_audio is None
    assert list(second.ref_audio[0]) == [1] * 1600, "too short to keep"
    assert all(list(request.ref_audio[0]) == [1] * 1600 + [2] * 1600 for request in rest)
    assert {request.instructions for request in rest} == {"calm"}
    assert len(asked_for(patches=500, voice=None)[-1].ref_audio[0]) == 8 * RATE


def test_a_callers_clip_is_continued_by_every_segment():
    asked = asked_for(text=f" {TEXT}", voice=None, ref_audio=b"clip", ref_text="Hi.")
    assert {(r.ref_audio, r.ref_text, r.text[:3]) for r in asked} == {(b"clip", "Hi.", " Go")}


def seeds(text=TEXT, seed=1):
    return [request.seed for request in asked_for(text=text, seed=seed)]


def test_a_seed_gives_each_segment_its_own_again():
    assert seeds() == seeds()
    assert len({*seeds(), *seeds(seed=2)}) == 20


def test_a_segments_seed_goes_by_its_text_and_a_single_segment_keeps_the_requests():
    gate, bus, gate_again = seeds("Gate one. Bus two. Gate one.")
    assert seeds("Exit ten. Bus two. Gate one.")[1:] == [bus, gate]
    assert gate != gate_again
    assert seeds("Gate one.") == [1]


@pytest.mark.parametrize(
    ("options", "attempts"),
    [
        ({"pace": "segments"}, 3),
        ({"pace": "live"}, 1),
        ({"pace": "segments", "seed": 0}, 1),
        ({"pace": "segments", "max_new_tokens": 99}, 1),
    ],
)
def test_a_generation_at_its_cap_is_tried_again_unless_it_is_fixed_or_streamed(options, attempts):
    source = Source(reason="length")
    audio = finish(session := session_of(source, "Hi", **options))
    assert len({request.seed for request in source.asked}) == len(source.asked) == attempts
    assert (len(audio), session.finish_reason) == (2 * PATCH, "length")
    assert session.seed == source.asked[-1].seed


def test_a_segment_made_ahead_of_a_stream_is_tried_again_and_only_the_good_attempt_is_sent():
    def chunks(index, request):
        patches, reason = (9, "length") if len(source.asked) == 2 else (2, "stop")
        return [Chunk(np.ones(patches * PATCH, np.float32)), Chunk(np.ones(0, np.float32), reason)]

    async def read_late():
        first = await anext(session)
        session.start()
        while len(source.asked) < 3:
            await asyncio.sleep(0.001)
        return len(first.samples) + sum([len(audio.samples) async for audio in session])

    source = Source(chunks=chunks)
    session = session_of(source, "Go to 10. Go to 11.")
    assert (run(read_late()), session.finish_reason) == (4 * PATCH, "stop")


@pytest.mark.parametrize(
    ("cap", "reason"), [(1, "length"), (4, "length"), (5, "length"), (20, "stop")]
)
def test_max_new_tokens_bounds_the_whole_text(cap, reason):
    audio = finish(session := session_of(Source(), max_new_tokens=cap))
    assert (len(audio), session.finish_reason) == (cap * PATCH, reason)


def test_a_failed_segment_ends_the_text_there():
    session = session_of(source := Source(patches=0, reason="error"))
    with pytest.raises(GenerationError, match="planted"):
        finish(session)
    assert (len(source.asked), session.finish_reason) == (1, "error")


def test_numbers_are_spelled_for_the_model_and_not_for_subtitles():
    async def texts():
        return {audio.text async for audio in session_of(source, "Go to 12.", normalize=True)}

    source = Source()
    assert (run(texts()), source.asked[0].text) == ({"Go to 12."}, "Go to twelve.")


def test_the_limit_on_a_text():
    session = session_of(Source(), "Ten chars " * 200_000, segment_chars=None)
    run(session.cut())
    assert session.segment_count > 6000
    with pytest.raises(RequestError, match="2000001 characters, and the limit is 2000000"):
        TextBuffer("a" * 2_000_000).push("a")
