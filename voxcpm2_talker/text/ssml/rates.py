"""Reads the value of `<prosody rate>`, or of Cartesia's `<speed ratio>`."""

import regex

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import MAX_SPEED, MIN_SPEED

NAMED = {"x-slow": 0.5, "slow": 0.75, "medium": 1.0, "fast": 1.25, "x-fast": 1.75}
NUMBER = regex.compile(r"(?P<sign>[-+])?(?P<number>[0-9]+\.?[0-9]*|\.[0-9]+) ?(?P<percent>%)?")


def rate_of(value: str, outer: float, speed: float) -> float:
    """Returns the rate inside an element, from the rate around it. It multiplies `speed`."""
    value = value.lower()
    rate = 1 if value == "default" else outer * _factor(value)
    if not MIN_SPEED <= round(rate * speed, 6) <= MAX_SPEED:
        raise RequestError(
            f"the rate {value!r:.40} makes the speed {rate * speed:g}, "
            f"which must be from {MIN_SPEED} to {MAX_SPEED}"
        )
    return rate


def _factor(value: str) -> float:
    if value in NAMED:
        return NAMED[value]
    number = NUMBER.fullmatch(value)
    if number is None:
        raise RequestError(
            f"a rate is a number, a percentage or one of {', '.join(NAMED)}, not {value!r:.40}"
        )
    size = float(number["number"]) / (100 if number["percent"] else 1)
    return {"+": 1 + size, "-": 1 - size}.get(number["sign"], size)
