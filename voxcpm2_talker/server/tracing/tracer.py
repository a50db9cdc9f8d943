"""`Tracer`: where a server gets the span of each call."""

from collections.abc import Mapping

from voxcpm2_talker.synthesis.spans import NO_SPAN, Span

CLOSING_SECONDS = 1.0  # that the last spans get to reach the collector


class Tracer:
    """Starts each call's span. This one records nothing."""

    def start(self, route: str, method: str | None, headers: Mapping[str, str]) -> Span:
        """Starts a server span under the headers' `traceparent`. Wyoming has no `method`."""
        return NO_SPAN

    def close(self, seconds: float = CLOSING_SECONDS) -> None:
        """Sends the spans that wait, and gives up after `seconds`."""
