"""Keeps a text in the voice that it began with, though that voice is replaced or deleted."""

from contextvars import ContextVar

from voxcpm2_talker.voices.voice import Voice

_held: ContextVar[dict[str, Voice]] = ContextVar("held_voices")


def hold_voices(held: dict[str, Voice]) -> None:
    """Takes that this task begins look in `held` first, and leave there what they find."""
    _held.set(held)


def held_voices() -> dict[str, Voice]:
    return _held.get({})
