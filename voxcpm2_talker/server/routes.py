"""The HTTP and WebSocket routes, which are the same on both engines."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
from fastapi import APIRouter, Request, Response, WebSocket
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Receive, Scope, Send

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.errors import ApiError, as_api_errors
from voxcpm2_talker.server.parsing import is_openai, load_json, parse, read_body, with_lora
from voxcpm2_talker.server.protocols import ignored
from voxcpm2_talker.server.protocols.cartesia import account
from voxcpm2_talker.server.protocols.cartesia.http import reply_with_bytes, reply_with_events
from voxcpm2_talker.server.protocols.cartesia.socket import CartesiaSocket
from voxcpm2_talker.server.protocols.connection import Connection
from voxcpm2_talker.server.protocols.omni_socket.handler import SpeechSocket
from voxcpm2_talker.server.protocols.openai import fingerprints, voices
from voxcpm2_talker.server.protocols.openai.batches import reply_to_batch
from voxcpm2_talker.server.protocols.realtime.socket import SUBPROTOCOL, RealtimeSocket
from voxcpm2_talker.server.protocols.replies import reply
from voxcpm2_talker.server.schemas import SPEECH_FIELDS, SpeechBody
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.usage import route as usage
from voxcpm2_talker.version import version

SPEECH = "/v1/audio/speech"
BATCH = "/v1/audio/speech/batch"
STREAM = "/v1/audio/speech/stream"
VOICES = "/v1/audio/voices"
FINGERPRINT = "/v1/audio/fingerprint"
REALTIME = "/v1/realtime"
BYTES = "/tts/bytes"
SSE = "/tts/sse"
CONTEXTS = "/tts/websocket"
CARTESIA_VOICES = "/voices"
ACCESS_TOKEN = "/access-token"
CARTESIA = BYTES, SSE, CONTEXTS, CARTESIA_VOICES, ACCESS_TOKEN  # what its routes begin with
SOCKETS = STREAM, CONTEXTS, REALTIME
SPEECH_SCHEMA = {"content": {"application/json": {"schema": SpeechBody.model_json_schema()}}}

Replier = Callable[[Service, Any, Call, Send], Awaitable[None]]

router = APIRouter()
router.include_router(usage.router)


@router.post(SPEECH, openapi_extra={"requestBody": SPEECH_SCHEMA})
async def speak(request: Request) -> Response:
    """Speaks a text, into one file or as a stream."""
    return SpeechResponse(partial(_reply_to_speech, request.headers.get(fingerprints.HEADER)))


@router.post(BATCH)
async def speak_batch() -> Response:
    """Speaks each of `items`."""
    return SpeechResponse(reply_to_batch)


@router.websocket(STREAM)
async def speak_as_written(socket: WebSocket) -> None:
    connection = Connection(socket)
    await connection.serve(SpeechSocket(connection))


@router.websocket(REALTIME)
async def realtime(socket: WebSocket, model: str | None = None) -> None:
    connection = Connection(socket)
    await connection.serve(RealtimeSocket(connection, model), SUBPROTOCOL)


@router.post(BYTES)
async def cartesia_bytes() -> Response:
    """Speaks a request of Cartesia's into one file."""
    return SpeechResponse(reply_with_bytes)


@router.post(SSE)
async def cartesia_events() -> Response:
    """Speaks a request of Cartesia's as server-sent events."""
    return SpeechResponse(reply_with_events)


@router.websocket(CONTEXTS)
async def cartesia_contexts(socket: WebSocket) -> None:
    connection = Connection(socket)
    await connection.serve(CartesiaSocket(connection))


@router.get(CARTESIA_VOICES)
@router.get(CARTESIA_VOICES + "/", include_in_schema=False)
async def cartesia_voices(request: Request) -> Response:
    """Lists the voices in Cartesia's form."""
    return await _answer(
        account.list_voices(_service(request), _call(request), request.query_params)
    )


@router.get(CARTESIA_VOICES + "/{name}")
async def cartesia_voice(name: str, request: Request) -> Response:
    return await _answer(account.get_voice(_service(request), _call(request), name))


@router.post(ACCESS_TOKEN)
async def cartesia_access_token(request: Request) -> Response:
    """Gives a token for Cartesia's clients, on a server without API keys."""
    return await _answer(account.access_token(_service(request)))


@router.get(VOICES)
async def voice_names(request: Request) -> Response:
    """Lists every voice, and describes the saved ones."""
    return await _answer(voices.listing(_service(request), _call(request), request))


@router.post(VOICES)
async def save_voice(request: Request) -> Response:
    """Saves the form's `audio_sample` under its `name`."""
    return await _answer(voices.upload(_service(request), _call(request), request))


@router.delete(VOICES + "/{name}")
async def forget_voice(name: str, request: Request) -> Response:
    return await _answer(voices.delete(_service(request), _call(request), name))


@router.get(VOICES + "/{name}/audio")
async def export_voice(name: str, request: Request) -> Response:
    """Gives a saved voice's clip."""
    return await _answer(voices.export(_service(request), _call(request), name, request))


@router.get(FINGERPRINT)
async def fingerprint(
    request: Request, voice: str | None = None, lora: str | None = None
) -> Response:
    """Gives a hash of the model, the adapter and the voice, which changes when their sound may."""
    return await _answer(fingerprints.describe(_service(request), _call(request), voice, lora))


@router.get("/ready")
async def readiness(request: Request) -> Response:
    """Answers 200 while the server takes new calls."""
    service = _service(request)
    why = (
        service.drain.cause if await service.synthesizer.client.is_healthy() else "no engine lives"
    )
    return ApiError(503, why).response() if why else Response()


@router.get("/version")
async def versions(request: Request) -> dict[str, str]:
    """Gives the versions and the precision. `version` is vLLM's where that is the engine."""
    synthesizer = _service(request).synthesizer
    return {
        "version": version(),
        **_service(request).settings.versions,
        "voxcpm2_talker": version(),
        "preset": synthesizer.prompts.preset.name,
        "dtype": synthesizer.model.dtype,
        "quantization": synthesizer.model.quantization or "none",
    }


def _service(connection: HTTPConnection) -> Service:
    service: Service = connection.state.service
    return service


def _call(connection: HTTPConnection) -> Call:
    call: Call = connection.state.call
    return call


async def _answer(work: Awaitable[Any]) -> Response:
    try:
        with as_api_errors():
            answer = await work
        if isinstance(answer, Response):
            return answer
        return Response(json.dumps(answer), media_type="application/json")
    except ApiError as error:
        return error.response()
    except ClientDisconnect:
        return Response(status_code=400)  # nobody gets it


async def _reply_to_speech(
    expected_fingerprint: str | None, service: Service, fields: Any, call: Call, send: Send
) -> None:
    body = read_body(fields)
    lora = service.check_model(None if is_openai(body.model) else body.model)
    parsed = parse(with_lora(body, lora), service.synthesizer.sample_rate)
    if expected_fingerprint is None:
        session = await service.open(parsed, call)
    else:
        session = await fingerprints.open_if_unchanged(service, parsed, call, expected_fingerprint)
    send = ignored.naming(ignored.among(fields, SPEECH_FIELDS), send)
    await reply(parsed, session, service.spool, send)


class SpeechResponse(Response):
    """A response that is made as it is sent, for as long as its client stays connected."""

    def __init__(self, replier: Replier) -> None:
        super().__init__()
        self._replier = replier

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            with as_api_errors():
                body = await _json(request)
                work = self._replier(request.state.service, body, request.state.call, send)
                await _while_connected(receive, work)
        except ApiError as error:
            await error.response()(scope, receive, send)
        except ClientDisconnect:
            pass


async def _json(request: Request) -> Any:
    body = bytearray()  # `request.body()` would hold it twice, and until the reply ends
    async for part in request.stream():
        body += part
    # A page on another site can post any other type without asking first.
    if request.headers.get("content-type", "").lower().partition(";")[0] != "application/json":
        raise RequestError("Unsupported Media Type: Only 'application/json' is allowed")
    try:
        return load_json(body)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the body is not valid JSON: {error}") from error


async def _while_connected(receive: Receive, work: Awaitable[None]) -> None:
    """Awaits the work, and cancels it if the client leaves.

    anyio's cancellation, unlike asyncio's, waits for a thread that is using the encoder.
    """

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        connected.cancel()

    with anyio.CancelScope() as connected:
        watcher = asyncio.create_task(watch())
        try:
            await work
        finally:
            watcher.cancel()
