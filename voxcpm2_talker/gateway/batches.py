"""`/v1/audio/speech/batch`, in vllm-omni's shape. Each item is a buffered request of its own."""

import base64
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import IO, Any

import anyio
from starlette.types import Scope, Send

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.gateway import ignored
from voxcpm2_talker.gateway.backend import Backend
from voxcpm2_talker.gateway.failures import Failure, refusing
from voxcpm2_talker.gateway.orders import given, read_body, read_order
from voxcpm2_talker.gateway.reading import Reading
from voxcpm2_talker.gateway.replies import blocks_of, compact, send_body, send_start, spool
from voxcpm2_talker.omni.protocol import ITEM_FIELDS, SpeechBody, max_batch_items


@dataclass
class Item:
    body: SpeechBody
    audio: IO[bytes]
    result: dict[str, Any] = field(default_factory=dict)
    failure: Failure | None = None


async def reply_to_batch(backend: Backend, scope: Scope, body: Any, send: Send) -> None:
    with refusing():
        own = _items_of(body, max_batch_items(scope["app"].state.engine_client))
    shared = given(body | {"items": None, "model": None})
    bodies = [
        read_body(_merged(shared, fields) | {"model": body.get("model")}, ("items", index))
        for index, fields in enumerate(own)
    ]
    with ExitStack() as files:
        items = [Item(each, files.enter_context(spool())) for each in bodies]
        long_turn = anyio.Lock()
        async with anyio.create_task_group() as group:
            for item in items:
                group.start_soon(_speak, backend, scope, item, long_turn)
        for item in items:
            if item.failure and item.failure.status == HTTPStatus.NOT_FOUND:  # the model's name
                raise item.failure
        await _send_results(items, ignored.naming(_unused(shared, own), send))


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


async def _speak(backend: Backend, scope: Scope, item: Item, long_turn: anyio.Lock) -> None:
    """Long texts take turns, so that a batch of them leaves room for other clients."""
    try:
        with refusing():
            order = replace(read_order(item.body, backend.rate), delivery="buffered")
        reading = await Reading.of(backend, scope, order)
        async with long_turn if reading.narration.is_cut else nullcontext():
            await reading.write(item.audio)
    except Failure as failure:
        item.failure, item.result = failure, {"status": "error", "error": str(failure)}
    else:
        item.result = {
            "status": "success",
            "media_type": order.encoding.media_type,
            "usage": reading.usage.as_json(),
            "finish_reason": reading.narration.finish_reason,
        }


async def _send_results(items: list[Item], send: Send) -> None:
    """The JSON is written around the audio, which may be larger than memory."""
    failed = sum(item.failure is not None for item in items)
    summary = {"id": f"speech-batch-{uuid.uuid4().hex}", "total": len(items)}
    summary |= {"succeeded": len(items) - failed, "failed": failed}
    await send_start(send, {"Content-Type": "application/json"})
    await send_body(send, _left_open(summary) + b',"results":[')
    for index, item in enumerate(items):
        await send_body(send, (b"," if index else b"") + _left_open({"index": index} | item.result))
        if not item.failure:
            await send_body(send, b',"audio_data":"')
            async for block in blocks_of(item.audio):
                await send_body(send, base64.b64encode(block))
        await send_body(send, b"}" if item.failure else b'"}')
    await send_body(send, b"]}", is_last=True)


def _left_open(fields: dict[str, Any]) -> bytes:
    return compact(fields).removesuffix(b"}")
