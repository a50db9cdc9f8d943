"""Why a request got no speech, or not all of it, in the shape that vLLM gives its errors."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from starlette.responses import Response

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.omni.metrics import REFUSALS

logger = logging.getLogger(__name__)


class Failure(Exception):
    def __init__(self, status: int, error: dict[str, Any]) -> None:
        super().__init__(error["message"])
        self.status, self.error = status, error

    @classmethod
    def of(cls, message: str, status: int = 500) -> "Failure":
        kind = "BadRequestError" if status == 400 else "InternalServerError"
        return cls(status, {"message": message, "type": kind, "param": None, "code": status})

    @classmethod
    def from_response(cls, status: int, body: bytes) -> "Failure":
        try:
            return cls(status, json.loads(body)["error"])
        except (ValueError, KeyError, TypeError):
            return cls.of(body.decode(errors="replace"), status)

    def response(self) -> Response:
        body = json.dumps({"error": self.error}, separators=(",", ":"))
        return Response(body, self.status, media_type="application/json")


@contextmanager
def refusing() -> Iterator[None]:
    """Turns what the gateway itself finds wrong with a request into a 400, and counts it."""
    try:
        yield
    except RequestError as error:
        REFUSALS.labels("text_too_long" if isinstance(error, TooLongError) else "bad_request").inc()
        raise Failure.of(str(error), 400) from error


@contextmanager
def failing() -> Iterator[None]:
    """Turns the unforeseen, such as a full disk, into a 500."""
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        logger.exception("A speech request failed in the gateway")
        raise Failure.of(f"Speech generation failed: {error}") from error
