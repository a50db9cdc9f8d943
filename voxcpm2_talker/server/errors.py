"""Turns errors into HTTP statuses and bodies, in the shape that vLLM gives its own."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.websockets import WebSocketDisconnect

from voxcpm2_talker.errors import (
    CallerLimitError,
    CharacterLimitError,
    GenerationError,
    OverloadedError,
    QueueFullError,
    RequestError,
    StreamLimitError,
    TooLongError,
)
from voxcpm2_talker.server.metrics import REFUSALS

logger = logging.getLogger(__name__)

TYPES = {400: "BadRequestError", 404: "NotFoundError", 500: "InternalServerError"}
FAULTS_IN_A_MESSAGE = 10
CAUSES: dict[type, str] = {
    QueueFullError: "queue_full",
    OverloadedError: "too_many_streams",
    StreamLimitError: "caller_streams",
    CharacterLimitError: "caller_characters",
    TooLongError: "text_too_long",
}


class ApiError(Exception):
    """An error with its HTTP status, for any protocol to send."""

    def __init__(
        self, status: int, message: str, param: str | None = None, retry_after: int = 1
    ) -> None:
        super().__init__(message)
        kind = TYPES.get(status) or HTTPStatus(status).phrase
        self.status = status
        self.retry_after = retry_after
        self.fields = {"message": message, "type": kind, "param": param, "code": status}

    def response(self) -> Response:
        body = json.dumps({"error": self.fields}, separators=(",", ":"))
        headers = {"Retry-After": str(self.retry_after)} if self.status in (429, 503) else {}
        if cause := CAUSES.get(type(self.__cause__)):  # the body's `code` is the status, as in vLLM
            headers["X-Refusal-Cause"] = cause
        return Response(body, self.status, headers, "application/json")


@contextmanager
def as_api_errors() -> Iterator[None]:
    """Gives every error its status, and counts refusals. The unforeseen is a 500."""
    try:
        yield
    except (ApiError, ClientDisconnect, WebSocketDisconnect):
        raise
    except HTTPException as error:
        raise ApiError(error.status_code, error.detail) from error
    except CallerLimitError as error:
        count_refusal(error)
        raise ApiError(429, str(error), retry_after=error.retry_after) from error
    except (RequestError, QueueFullError) as error:
        count_refusal(error)
        raise ApiError(429 if isinstance(error, QueueFullError) else 400, str(error)) from error
    except Exception as error:
        if not isinstance(error, GenerationError):  # the engine has logged those
            logger.exception("A request failed in the server")
        raise ApiError(500, f"Speech generation failed: {error}") from error


def count_refusal(error: Exception) -> None:
    REFUSALS.labels(CAUSES.get(type(error), "bad_request")).inc()


def invalid(error: ValidationError, location: tuple[str | int, ...] = ()) -> ApiError:
    """Builds a 400 that names each field and its fault, but no value: one may be megabytes."""
    faults = [
        (".".join(map(str, (*location, *fault["loc"]))), fault["msg"])
        for fault in error.errors()[:FAULTS_IN_A_MESSAGE]
    ]
    message = "; ".join(f"{field or 'body'}: {why}" for field, why in faults)
    return ApiError(400, message, param=faults[0][0] or None)
