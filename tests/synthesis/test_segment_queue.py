"""The order, the bound, the voice, the retries and the joins of a long text, with no model."""

import numpy as np
import pytest

from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.synthesis.segment_queue import SegmentQueue
from voxcpm2_talker.synthesis.text_buffer import TextBuffer
from voxcpm2_talker.text.script import Script
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE

RATE, PATCH = 1000, 160
TEXT = " ".join(f"Go to {number}." for number in range(10, 20))


def queue_of(request, rate, buffered):
    queue = SegmentQueue(request, rate, buffered=buffered)
    queue.add((script := Script(request, DEFAULT_SIZE)).read(request.text), script.wording)
    script.check_end()
    queue.close()
    return queue


def narrate(text=TEXT, buffered=False, has_voice=True, **options):
    request = Request(text, segment_chars=10, voice="alloy" if has_voice else None, **options)
    return queue_of(request, RATE, buffered=buffered)


def speak(queue, segment, patches=2, reason="stop"):
    for _ in range(patches):
        queue.hear(segment, np.full(PATCH, segment.index + 1, np.float32))
    queue.end(segment, reason)


def finish(queue, patches=2, reason="stop"):
    """Later segments end first."""
    segments, chunks = [], []
    while not queue.is_over:
        for segment in reversed(due := queue.due()):
            speak(queue, segment, min(patches, segment.request.max_new_tokens or patches), reason)
        segments += due
        chunks += queue.ready()
    return segments, np.concatenate([chunk.samples for chunk in chunks])


def test_segments_come_out_in_order_whenever_they_end():
    segments, audio = finish(queue := narrate())
    assert " ".join(segment.request.text for segment in segments) == TEXT
    assert list(audio[PATCH :: 2 * PATCH]) == list(range(1, 11))
    assert (len(audio), queue.finish_reason) == (20 * PATCH, "stop")


def test_the_first_segment_streams_alone_and_the_rest_wait_for_the_listener():
    queue = narrate()
    (first,) = queue.due()
    queue.hear(first, np.ones(PATCH, np.float32))
    assert len(next(queue.ready()).samples) > 0.9 * PATCH
    ahead = queue.due()
    assert [segment.index for segment in ahead] == [1, 2, 3]
    for segment in [first, *ahead]:
        speak(queue, segment)
    assert queue.due() == []
    next(chunk for chunk in queue.ready() if chunk.ends_segment)
    assert [segment.index for segment in queue.due()] == [4]


@pytest.mark.parametrize("size", [1, 7, 100, 7680])
def test_joins_have_no_step_and_change_nothing_else(size):
    queue = queue_of(Request("One. Two.", segment_chars=4), 48_000, buffered=False)
    chunks = []
    for level in (1, -1):
        (segment,) = queue.due()
        for part in np.split(np.full(7680, level, np.float32), range(size, 7680, size)):
            queue.hear(segment, part)
            chunks += queue.ready()
        queue.end(segment, "stop")
        chunks += queue.ready()
    audio = np.concatenate([chunk.samples for chunk in chunks])
    assert np.abs(np.diff(audio)).max() < 0.01
    assert len(audio) == 2 * 7680
    assert (audio[:7440] == 1).all() and (audio[7920:-240] == -1).all()


def test_without_a_clip_the_opening_becomes_the_voice():
    segments, _ = finish(narrate(has_voice=False, instructions="calm"), patches=10)
    first, second, *rest = (segment.request for segment in segments)
    assert first.ref_audio is None
    assert list(second.ref_audio[0]) == [1] * 1600, "too short to keep"
    assert all(list(request.ref_audio[0]) == [1] * 1600 + [2] * 1600 for request in rest)
    assert {request.instructions for request in rest} == {"calm"}
    segments, _ = finish(narrate(has_voice=False), patches=500)
    assert len(segments[-1].request.ref_audio[0]) == 8 * RATE


def test_a_callers_clip_is_continued_by_every_segment():
    segments, _ = finish(narrate(f" {TEXT}", has_voice=False, ref_audio=b"clip", ref_text="Hi."))
    kept = {(p.request.ref_audio, p.request.ref_text, p.request.text[:3]) for p in segments}
    assert kept == {(b"clip", "Hi.", " Go")}


def test_a_seed_gives_each_segment_its_own_again():
    def seeds(seed):
        return [segment.request.seed for segment in finish(narrate(seed=seed))[0]]

    assert seeds(1) == seeds(1)
    assert len({*seeds(1), *seeds(2)}) == 20


def test_a_segments_seed_goes_by_its_text_and_a_single_segment_keeps_the_requests():
    def seeds(text):
        segments = sorted(finish(narrate(text, seed=1))[0], key=lambda segment: segment.index)
        return [segment.request.seed for segment in segments]

    gate, bus, gate_again = seeds("Gate one. Bus two. Gate one.")
    assert seeds("Exit ten. Bus two. Gate one.")[1:] == [bus, gate]
    assert gate != gate_again
    assert seeds("Gate one.") == [1]


@pytest.mark.parametrize(
    ("options", "tries"),
    [
        ({"buffered": True}, 3),
        ({"buffered": False}, 1),
        ({"buffered": True, "seed": 0}, 1),
        ({"buffered": True, "max_new_tokens": 99}, 1),
    ],
)
def test_a_take_at_its_cap_is_tried_again_only_if_nobody_fixed_or_heard_it(options, tries):
    segments, audio = finish(queue := narrate("Hi", **options), reason="length")
    assert len({segment.request.seed for segment in segments}) == len(segments) == tries
    assert (len(audio), queue.finish_reason) == (2 * PATCH, "length")
    assert queue.seed == segments[-1].request.seed


def test_a_segment_made_ahead_of_a_stream_is_tried_again_and_only_the_good_try_is_heard():
    queue = narrate("Go to 10. Go to 11.")
    (first,) = queue.due()
    speak(queue, first)
    speak(queue, *queue.due(), patches=9, reason="length")
    _, audio = finish(queue)
    assert (len(audio), queue.finish_reason) == (4 * PATCH, "stop")


@pytest.mark.parametrize(
    ("cap", "reason"), [(1, "length"), (4, "length"), (5, "length"), (20, "stop")]
)
def test_max_new_tokens_bounds_the_whole_text(cap, reason):
    _, audio = finish(queue := narrate(max_new_tokens=cap))
    assert (len(audio), queue.finish_reason) == (cap * PATCH, reason)


def test_a_failed_segment_ends_the_text_there():
    segments, _ = finish(queue := narrate(), reason="error")
    assert (len(segments), queue.finish_reason) == (1, "error")


def test_numbers_are_spelled_for_the_model_and_not_for_subtitles():
    (segment,) = (queue := narrate("Go to 12.", normalize=True)).due()
    speak(queue, segment)
    assert (segment.request.text, next(queue.ready()).text) == ("Go to twelve.", "Go to 12.")


def test_the_limit_on_a_text():
    assert len(queue_of(Request("Ten chars " * 200_000), RATE, buffered=True).texts) > 6000
    with pytest.raises(RequestError, match="2000001 characters, and the limit is 2000000"):
        TextBuffer("a" * 2_000_000).push("a")
