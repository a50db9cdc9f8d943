"""Answers `/tts/bytes` and `/tts/sse`."""

import asyncio
from dataclasses import replace
from typing import Any

from starlette.types import Send

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import is_blank
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import ParsedSpeechRequest, validated
from voxcpm2_talker.server.protocols import ignored, replies
from voxcpm2_talker.server.protocols.cartesia.events import Events
from voxcpm2_talker.server.protocols.cartesia.schemas import FIELDS, CartesiaRequest, as_ours
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.session import ServedSession
from voxcpm2_talker.synthesis.buffering.text_buffer import TextBuffer


async def reply_with_bytes(service: Service, fields: Any, call: Call, send: Send) -> None:
    asked = validated(CartesiaRequest, fields).model_copy(update={"add_timestamps": False})
    parsed, session = await _open(service, asked, call)
    unused = ignored.among(fields, FIELDS - {"add_timestamps"})
    await replies.reply(parsed, session, service.spool, ignored.naming(unused, send))


async def reply_with_events(service: Service, fields: Any, call: Call, send: Send) -> None:
    asked = validated(CartesiaRequest, fields)
    check_is_raw(asked)
    parsed, session = await _open(service, asked, call)
    stream = EventStream(ignored.naming(ignored.among(fields, FIELDS), send))
    events = Events(stream.send, asked.context_id, call.id)
    try:
        await events.speak(session, parsed.encoding)
        await events.done(session.finish_reason, [])
    except ApiError as error:
        if not stream.has_begun:
            raise
        await events.error(error)
    await replies.send_body(send, b"", is_last=True)


def check_is_raw(asked: CartesiaRequest) -> None:
    if asked.output_format.container != "raw":
        raise RequestError("output_format.container must be raw here; /tts/bytes has the others")


async def _open(
    service: Service, asked: CartesiaRequest, call: Call
) -> tuple[ParsedSpeechRequest, ServedSession]:
    if is_blank(asked.transcript):
        raise RequestError("the input text is empty")
    parsed, request = await asyncio.to_thread(as_ours, asked, service, call)
    if parsed.encoding.format == "wav":  # so that its header has its length
        parsed = replace(parsed, delivery="buffered")
    session = service.session(parsed, request, call, text=TextBuffer(), dialect="cartesia")
    session.push(asked.transcript or "")
    return parsed, session.close()


class EventStream:
    """Sends server-sent events. The status waits for the first, so a refusal can still be one."""

    def __init__(self, send: Send) -> None:
        self.has_begun = False
        self._send = send

    async def send(self, event: dict[str, Any]) -> None:
        if not self.has_begun:
            self.has_begun = True
            await replies.start_stream(self._send, replies.EVENT_STREAM)
        await replies.send_body(self._send, replies.as_event(event))
