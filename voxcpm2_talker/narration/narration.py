"""Decides which pieces of a text are spoken when, and puts their audio in order. It does no I/O.

A host starts a take for each piece that is `due`, passes on what it gets to `hear` and `end`, and
sends on what is `ready`, until the narration `is_over`.
"""

import hashlib
import secrets
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.narration import numbers
from voxcpm2_talker.narration.cutting import cut
from voxcpm2_talker.narration.joins import Joins
from voxcpm2_talker.narration.piece import Piece
from voxcpm2_talker.request import Request, check_length
from voxcpm2_talker.step import FinishReason

AHEAD = 4
MAX_TRIES = 3  # as in the authors' package
PATCH_SECONDS = 0.16
# Without a clip, the opening is the reference for the rest. A heading alone would be too little.
MIN_OPENING_SECONDS, MAX_OPENING_SECONDS = 3, 8
SILENCE: Samples = np.empty(0, np.float32)


@dataclass(frozen=True, eq=False)
class Chunk:
    audio: Samples
    text: str  # of its piece, as it was written
    ends_piece: bool


class Narration:
    def __init__(
        self, request: Request, sample_rate: int, *, buffered: bool, ahead: int = AHEAD
    ) -> None:
        """At most `ahead` pieces are under way or waiting to be handed out."""
        self.texts = pieces_of(request)
        self.seed = secrets.randbits(32) if request.seed is None else int(request.seed)
        self.finish_reason: FinishReason = "stop"
        self._request, self._rate, self._buffered = request, sample_rate, buffered
        self._language = numbers.language_of(request.text[:2000]) if request.normalize else None
        # What is left of `max_new_tokens` is known only once the piece before has ended.
        self._ahead = ahead if request.max_new_tokens is None else 1
        self._needs_voice = request.ref_audio is None and request.voice is None
        self._opening = SILENCE
        self._joins = Joins(sample_rate)
        self._pieces: deque[Piece] = deque()
        self._retries: list[Piece] = []
        self._started = self._samples_out = 0
        self._has_heard = False

    @property
    def is_cut(self) -> bool:
        return len(self.texts) > 1

    @property
    def is_over(self) -> bool:
        return not self._pieces and not self._has_more()

    def due(self) -> list[Piece]:
        due, self._retries = self._retries, []
        while self._has_more() and len(self._pieces) < self._room():
            due.append(self._next_piece())
            self._pieces.append(due[-1])
            self._started += 1
        return due

    def hear(self, piece: Piece, samples: Samples) -> None:
        self._has_heard = True
        piece.audio.append(samples)

    def end(self, piece: Piece, finish_reason: FinishReason) -> None:
        if finish_reason == "length" and self._may_retry(piece):
            self._retry(piece)
        else:
            piece.finish_reason = finish_reason

    def ready(self) -> Iterator[Chunk]:
        """A host may stop after any chunk, and should ask what is `due` while it sends them."""
        while self._pieces and self._can_hand_out(piece := self._pieces[0]):
            yield self._hand_out(piece)

    def _has_more(self) -> bool:
        has_failed = self.finish_reason == "error"
        return self._started < len(self.texts) and self._patches_left() != 0 and not has_failed

    def _room(self) -> int:
        """The first audio waits for no other piece."""
        return self._ahead if self._has_heard and not self._needs_voice else 1

    def _patches_left(self) -> int | None:
        if (cap := self._request.max_new_tokens) is None:
            return None
        return max(0, cap - round(self._samples_out / self._rate / PATCH_SECONDS))

    def _next_piece(self) -> Piece:
        request = replace(
            self._request,
            text=self.texts[self._started],
            seed=_seed_of_piece(self.seed, self._started),
            max_new_tokens=self._patches_left(),
            segment_chars=0,
        )
        if len(self._opening):
            request = replace(request, ref_audio=(self._opening, self._rate), ref_text=None)
        return Piece(self._started, request, self._language)

    def _may_retry(self, piece: Piece) -> bool:
        is_free = self._request.seed is None and self._request.max_new_tokens is None
        return is_free and not piece.has_begun and piece.tries < MAX_TRIES and self._waits(piece)

    def _waits(self, piece: Piece) -> bool:
        return self._buffered or piece is not self._pieces[0]

    def _retry(self, piece: Piece) -> None:
        seed = secrets.randbits(32)
        again = Piece(
            piece.index, replace(piece.written, seed=seed), piece.language, piece.tries + 1
        )
        self._pieces[self._pieces.index(piece)] = again
        self._retries.append(again)
        if not self.is_cut:
            self.seed = seed

    def _can_hand_out(self, piece: Piece) -> bool:
        return bool(piece.finish_reason or (piece.audio and not self._buffered))

    def _hand_out(self, piece: Piece) -> Chunk:
        samples = piece.audio.popleft() if piece.audio else SILENCE
        piece.has_begun = True
        self._samples_out += len(samples)
        if self._needs_voice and self.is_cut:
            wanted = MAX_OPENING_SECONDS * self._rate - len(self._opening)
            self._opening = np.concatenate([self._opening, samples[:wanted]])
        if ends_piece := bool(piece.finish_reason and not piece.audio):
            self._close(piece)
        audio = self._joins.smooth(samples, ends_piece) if self.is_cut else samples
        return Chunk(audio, piece.written.text, ends_piece)

    def _close(self, piece: Piece) -> None:
        self._pieces.popleft()
        self._needs_voice &= len(self._opening) < MIN_OPENING_SECONDS * self._rate
        is_spent = self._patches_left() == 0 and self._started < len(self.texts)
        if piece.finish_reason == "error":
            self.finish_reason = "error"
            self._pieces.clear()
            self._retries.clear()
        elif piece.finish_reason == "length" or is_spent:
            self.finish_reason = "length"


def pieces_of(request: Request) -> list[str]:
    check_length(request.text)
    if request.normalize:
        numbers.check_installed()
    texts = cut(request.text, request.segment_chars)
    # In a continuation, a space at the start is what parts each piece from the transcript.
    is_parted = request.text[0].isspace() and texts[0] != request.text
    return [f" {text}" for text in texts] if is_parted else texts


def _seed_of_piece(seed: int, index: int) -> int:
    """Not `seed + index`, with which the takes of neighbouring seeds would share their noise."""
    if index == 0:
        return seed
    return int.from_bytes(hashlib.blake2b(f"{seed} {index}".encode(), digest_size=4).digest())
