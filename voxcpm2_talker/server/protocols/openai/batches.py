"""`/v1/audio/speech/batch`, in vllm-omni's shape. Each item is a buffered request of its own."""

import asyncio
import base64
import math
import uuid
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field, replace
from typing import IO, Any
from weakref import WeakValueDictionary

import anyio
from starlette.types import Send

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.errors import ApiError, as_api_errors
from voxcpm2_talker.server.parsing import is_openai, parse, read_body, with_lora
from voxcpm2_talker.server.protocols import ignored, timestamps, usage
from voxcpm2_talker.server.protocols.encoding import encode
from voxcpm2_talker.server.protocols.replies import compact, send_body, send_file, send_start
from voxcpm2_talker.server.schemas import ITEM_FIELDS, SpeechBody, given
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.usage.meter import Meter
from voxcpm2_talker.synthesis.session import SynthesisSession
from voxcpm2_talker.synthesis.source import SharedClip

# vllm-omni copies a prompt's clip on its way to the engine, so a batch bounds the clips that it
# has in flight: 32 of ten seconds, or five of a minute.
CLIP_UNITS = 330
SAMPLES_A_UNIT = 16_000


@dataclass
class Item:
    body: SpeechBody
    audio: IO[bytes]
    meter: Meter
    result: dict[str, Any] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        return "error" in self.result


async def reply_to_batch(service: Service, body: Any, call: Call, send: Send) -> None:
    own = _items_of(body, service.settings.max_batch_items)
    shared = given(body | {"items": None, "model": None})
    bodies = [
        read_body(_merged(shared, fields) | {"model": body.get("model")}, ("items", index))
        for index, fields in enumerate(own)
    ]
    lora = service.check_model(None if is_openai(bodies[0].model) else bodies[0].model)
    bodies = [with_lora(each, lora) for each in bodies]
    service.limits.check_batch(call.caller, [len(each.input) for each in bodies])
    with service.limits.stream(call), ExitStack() as files:
        items = []
        for each in bodies:
            audio = files.enter_context(service.spool.file(len(bodies)))
            items.append(Item(each, audio, call.open_meter(len(each.input))))
        batch = Batch(service, call)
        async with anyio.create_task_group() as group:
            for item in items:
                group.start_soon(batch.speak, item)
        await _send_results(items, ignored.naming(_unused(shared, own), send))


class Batch:
    """Admits items one at a time, so that it decodes no more clips than it has room to speak."""

    def __init__(self, service: Service, call: Call) -> None:
        self._service = service
        self._call = call
        self._has_begun = False
        limit = service.synthesizer.admission.limit or 2 * service.settings.max_batch_items
        self._share = asyncio.Semaphore(max(1, limit // 2))  # the rest of the queue is for others
        self._clips: WeakValueDictionary[str | None, SharedClip] = WeakValueDictionary()
        self._cutting = asyncio.Lock()
        self._admitting = asyncio.Lock()
        self._long_turn = asyncio.Lock()
        self._clip_room = asyncio.Semaphore(CLIP_UNITS)

    async def speak(self, item: Item) -> None:
        try:
            with as_api_errors():
                item.result = await self._speak(item)
        except ApiError as error:
            item.meter.fail(error)
            item.result = {"status": "error", "error": str(error)}

    async def _speak(self, item: Item) -> dict[str, Any]:
        parsed = parse(item.body, self._service.synthesizer.sample_rate)
        parsed = replace(parsed, delivery="buffered")
        clip = self._clip_at(parsed.clip_url)
        session = await self._service.open(parsed, self._call, clip, item.meter)
        async with AsyncExitStack() as held:
            held.callback(session.cancel)
            await self._admit(session, held)
            words = await encode(session, parsed.encoding, item.audio)
        return {
            "status": "success",
            "media_type": parsed.encoding.media_type,
            "usage": usage.as_json(session.usage),
            "finish_reason": session.finish_reason,
            **({"timestamps": timestamps.as_json(words)} if item.body.word_timestamps else {}),
        }

    def _clip_at(self, url: str | None) -> SharedClip | None:
        """Returns the clip at a URL. Items with the same one share it until the last has ended."""
        clip = self._clips.get(url) or self._service.clip_at(url)
        if clip:
            self._clips[url] = clip
        return clip

    async def _admit(self, session: SynthesisSession, held: AsyncExitStack) -> None:
        """Waits for the item's turn. Long texts go one by one, to leave room for other clients."""
        async with self._cutting:
            await session.cut()
        if session.segment_count > 1:
            await held.enter_async_context(self._long_turn)
        await held.enter_async_context(self._share)
        async with self._admitting:
            await session.prepare(self._has_begun)
            self._has_begun = True
            for _ in range(min(CLIP_UNITS // 2, math.ceil(session.clip_samples / SAMPLES_A_UNIT))):
                await held.enter_async_context(self._clip_room)


def _items_of(body: Any, limit: int) -> list[dict[str, Any]]:
    items = body.get("items") if isinstance(body, dict) else None
    if not isinstance(items, list) or not items or not all(isinstance(i, dict) for i in items):
        raise RequestError("items must be a list of at least one object")
    if len(items) > limit:
        raise RequestError(f"Batch contains {len(items)} items, exceeding the maximum of {limit}.")
    return [given(item) for item in items]


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = shared | own | {"input": own.get("input")}
    if "speaker" in own:
        merged["voice"] = own.get("voice", own["speaker"])
    ours, theirs = own.get("extra_params"), shared.get("extra_params")
    if isinstance(ours, dict) and isinstance(theirs, dict):
        merged["extra_params"] = theirs | given(ours)
    return {name: value for name, value in merged.items() if name in ITEM_FIELDS}


def _unused(shared: dict[str, Any], own: list[dict[str, Any]]) -> Iterator[str]:
    yield from ignored.among(shared, ITEM_FIELDS - {"input"})
    for fields in own:
        yield from (f"items.{name}" for name in ignored.among(fields, ITEM_FIELDS))


async def _send_results(items: list[Item], send: Send) -> None:
    """Sends the JSON piecemeal around the audio, which may be larger than memory."""
    failed = sum(item.has_failed for item in items)
    summary = {"id": f"speech-batch-{uuid.uuid4().hex}", "total": len(items)}
    summary |= {"succeeded": len(items) - failed, "failed": failed}
    await send_start(send, {"Content-Type": "application/json"})
    await send_body(send, _left_open(summary) + b',"results":[')
    for index, item in enumerate(items):
        await send_body(send, (b"," if index else b"") + _left_open({"index": index} | item.result))
        if not item.has_failed:
            await send_body(send, b',"audio_data":"')
            await send_file(send, item.audio, item.meter, base64.b64encode)
        await send_body(send, b"}" if item.has_failed else b'"}')
    await send_body(send, b"]}", is_last=True)


def _left_open(fields: dict[str, Any]) -> bytes:
    return compact(fields).removesuffix(b"}")
