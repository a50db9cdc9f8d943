"""Makes the responses of one socket, which a client plays in order, count as one live stream."""

import secrets
from typing import Any

from voxcpm2_talker.inputs.request import MAX_TEXT_CHARACTERS
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.scheduling.playback import Playback

MAX_SEGMENTS = MAX_TEXT_CHARACTERS  # of one response


class Playlist:
    """The streams of a socket's open responses. Only the first is being played.

    A response that finds none open is urgent. Its client may have dropped the audio that it had,
    and has no event to say so.
    """

    def __init__(self) -> None:
        self.name = secrets.token_hex(8)
        self.streams: list[ResponseStream] = []
        self._last_whole: ResponseStream | None = None
        self._is_closed = False

    def add(self, speed: float) -> "ResponseStream":
        stream = ResponseStream(self, speed)
        if self.streams:
            stream.position = self.streams[-1].position + 1
            stream.measured = self.streams[-1].measured
        self.streams.append(stream)
        return stream

    def remove(self, stream: "ResponseStream", is_whole: bool, now: float) -> None:
        """Removes an ended stream. If it `is_whole`, the next one is played after its audio."""
        index = self.streams.index(stream)
        del self.streams[index]
        if index == 0 and (stream.playback.has_begun or not is_whole):
            self._last_whole = stream if is_whole else None
        if index == len(self.streams):
            return
        following = self.streams[index]
        if index:
            following.queued_seconds += stream.queued_seconds * is_whole
        else:
            following.playback = stream.playback if is_whole else Playback()
            following.playback.add(following.queued_seconds, now)
            following.queued_seconds = 0

    def close(self) -> None:
        """Gives up the socket's share of the server."""
        self._is_closed = True

    def counted_stream(self, now: float) -> "ResponseStream | None":
        """Returns the one stream that admission counts for the socket, if any is active."""
        if self._is_closed:
            return None
        candidates = [*self.streams[:2], *filter(None, [self._last_whole])]
        return next((stream for stream in candidates if stream.is_busy(now)), None)

    def has_begun(self, now: float) -> bool:
        """Whether the client is in the midst of speech, which admission must then not refuse."""
        is_playing = self._last_whole is not None and self._last_whole.playback.lead(now) > 0
        return is_playing or self.counted_stream(now) is not None


class ResponseStream(LiveStream):
    """One response's part of a playlist."""

    def __init__(self, playlist: Playlist, speed: float) -> None:
        super().__init__(speed)
        self.name = playlist.name
        self.position = 0  # since the playlist was last empty
        self.queued_seconds = 0.0  # that were sent while an earlier response was still open
        self._playlist = playlist

    def record_sent(self, seconds: float, now: float) -> None:
        is_queued = bool(self._earlier())
        super().record_sent(0 if is_queued else seconds, now)
        self.queued_seconds += is_queued * seconds / self._speed

    def deadline(self, order: int, unsent: float, now: float, *rest: Any, **named: Any) -> Deadline:
        own = super().deadline(self.position * MAX_SEGMENTS + order, unsent, now, *rest, **named)
        before = sum(
            max(0.0, stream.playback.lead(now)) + stream.queued_seconds
            for stream in self._earlier()
        )
        return own._replace(lead=before + self.queued_seconds + own.lead)

    def is_busy(self, now: float) -> bool:
        """Whether it would count as active if it were alone."""
        return super().is_active(now)

    def is_active(self, now: float) -> bool:
        return self._playlist.counted_stream(now) is self

    def leave(self) -> None:
        """Does nothing, since the playlist keeps the share for the client's next sentence."""

    def _earlier(self) -> list["ResponseStream"]:
        streams = self._playlist.streams
        return streams[: streams.index(self)] if self in streams else []
