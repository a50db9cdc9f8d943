"""Runs mono samples through one of FFmpeg's audio filters."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

from voxcpm2_talker.audio.clips import Samples

FRAME = 4800  # samples. A graph holds buffers of this size until it is garbage collected


class Filter:
    """One FFmpeg filter. `push` and `finish` yield the frames that have become ready."""

    def __init__(self, rate: int, name: str, options: str) -> None:
        import av.filter

        graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add_abuffer(
            sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
        )
        self._node: Any = graph.add(name, options)
        graph.link_nodes(source, self._node, graph.add("abuffersink")).configure()
        self._graph: Any = graph
        self._rate = rate
        self._pushed = 0

    def command(self, name: str, argument: str) -> None:
        self._node.process_command(name, argument)

    def push(self, samples: Samples) -> Iterator[Any]:
        import av

        for start in range(0, len(samples), FRAME):
            part = samples[None, start : start + FRAME]
            frame = av.AudioFrame.from_ndarray(part, format="flt", layout="mono")
            frame.sample_rate = self._rate
            frame.pts = self._pushed
            self._pushed += frame.samples
            self._graph.push(frame)
            yield from self._pull()

    def finish(self) -> Iterator[Any]:
        self._graph.push(None)
        yield from self._pull()

    def _pull(self) -> Iterator[Any]:
        with suppress(BlockingIOError, EOFError):
            while True:
                yield self._graph.pull()
