"""The order, the bound, the voice, the retries and the joins of a long text, with no model."""

import numpy as np
import pytest

from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.narration import Narration

RATE, PATCH = 1000, 160
TEXT = " ".join(f"Go to {number}." for number in range(10, 20))


def narrate(text=TEXT, buffered=False, has_voice=True, **options):
    request = Request(text, segment_chars=10, voice="alloy" if has_voice else None, **options)
    return Narration(request, RATE, buffered=buffered)


def speak(narration, piece, patches=2, reason="stop"):
    for _ in range(patches):
        narration.hear(piece, np.full(PATCH, piece.index + 1, np.float32))
    narration.end(piece, reason)


def finish(narration, patches=2, reason="stop"):
    """Later pieces end first."""
    pieces, chunks = [], []
    while not narration.is_over:
        for piece in reversed(due := narration.due()):
            speak(narration, piece, min(patches, piece.request.max_new_tokens or patches), reason)
        pieces += due
        chunks += narration.ready()
    return pieces, np.concatenate([chunk.audio for chunk in chunks])


def test_pieces_come_out_in_order_whenever_they_end():
    pieces, audio = finish(narration := narrate())
    assert " ".join(piece.request.text for piece in pieces) == TEXT
    assert list(audio[PATCH :: 2 * PATCH]) == list(range(1, 11))
    assert (len(audio), narration.finish_reason) == (20 * PATCH, "stop")


def test_the_first_piece_streams_alone_and_the_rest_wait_for_the_listener():
    narration = narrate()
    (first,) = narration.due()
    narration.hear(first, np.ones(PATCH, np.float32))
    assert len(next(narration.ready()).audio) > 0.9 * PATCH
    ahead = narration.due()
    assert [piece.index for piece in ahead] == [1, 2, 3]
    for piece in [first, *ahead]:
        speak(narration, piece)
    assert narration.due() == []
    next(chunk for chunk in narration.ready() if chunk.ends_piece)
    assert [piece.index for piece in narration.due()] == [4]


@pytest.mark.parametrize("size", [1, 7, 100, 7680])
def test_joins_have_no_step_and_change_nothing_else(size):
    narration = Narration(Request("One. Two.", segment_chars=4), 48_000, buffered=False)
    chunks = []
    for level in (1, -1):
        (piece,) = narration.due()
        for part in np.split(np.full(7680, level, np.float32), range(size, 7680, size)):
            narration.hear(piece, part)
            chunks += narration.ready()
        narration.end(piece, "stop")
        chunks += narration.ready()
    audio = np.concatenate([chunk.audio for chunk in chunks])
    assert np.abs(np.diff(audio)).max() < 0.01
    assert len(audio) == 2 * 7680
    assert (audio[:7440] == 1).all() and (audio[7920:-240] == -1).all()


def test_without_a_clip_the_opening_becomes_the_voice():
    pieces, _ = finish(narrate(has_voice=False, instructions="calm"), patches=10)
    first, second, *rest = (piece.request for piece in pieces)
    assert first.ref_audio is None
    assert list(second.ref_audio[0]) == [1] * 1600, "too short to keep"
    assert all(list(request.ref_audio[0]) == [1] * 1600 + [2] * 1600 for request in rest)
    assert {request.instructions for request in rest} == {"calm"}
    pieces, _ = finish(narrate(has_voice=False), patches=500)
    assert len(pieces[-1].request.ref_audio[0]) == 8 * RATE


def test_a_callers_clip_is_continued_by_every_piece():
    pieces, _ = finish(narrate(f" {TEXT}", has_voice=False, ref_audio=b"clip", ref_text="Hi."))
    kept = {(p.request.ref_audio, p.request.ref_text, p.request.text[:3]) for p in pieces}
    assert kept == {(b"clip", "Hi.", " Go")}


def test_a_seed_gives_each_piece_its_own_again():
    def seeds(seed):
        return [piece.request.seed for piece in finish(narrate(seed=seed))[0]]

    assert seeds(1) == seeds(1) and seeds(1)[0] == 1
    assert len({*seeds(1), *seeds(2)}) == 20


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
    pieces, audio = finish(narration := narrate("Hi", **options), reason="length")
    assert len({piece.request.seed for piece in pieces}) == len(pieces) == tries
    assert (len(audio), narration.finish_reason) == (2 * PATCH, "length")
    assert narration.seed == pieces[-1].request.seed


def test_a_piece_made_ahead_of_a_stream_is_tried_again_and_only_the_good_try_is_heard():
    narration = narrate("Go to 10. Go to 11.")
    (first,) = narration.due()
    speak(narration, first)
    speak(narration, *narration.due(), patches=9, reason="length")
    _, audio = finish(narration)
    assert (len(audio), narration.finish_reason) == (4 * PATCH, "stop")


@pytest.mark.parametrize(
    ("cap", "reason"), [(1, "length"), (4, "length"), (5, "length"), (20, "stop")]
)
def test_max_new_tokens_bounds_the_whole_text(cap, reason):
    _, audio = finish(narration := narrate(max_new_tokens=cap))
    assert (len(audio), narration.finish_reason) == (cap * PATCH, reason)


def test_a_failed_piece_ends_the_text_there():
    pieces, _ = finish(narration := narrate(), reason="error")
    assert (len(pieces), narration.finish_reason) == (1, "error")


def test_numbers_are_spelled_for_the_model_and_not_for_subtitles():
    (piece,) = (narration := narrate("Go to 12.", normalize=True)).due()
    speak(narration, piece)
    assert (piece.request.text, next(narration.ready()).text) == ("Go to twelve.", "Go to 12.")


def test_the_limit_on_a_text():
    assert len(Narration(Request("Ten chars " * 200_000), RATE, buffered=True).texts) > 6000
    with pytest.raises(RequestError, match="2000001 characters, and the limit is 2000000"):
        narrate("a" * 2_000_001)
