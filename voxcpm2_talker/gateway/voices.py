"""The voice listing as Open WebUI reads it.

It wants `voices` as objects where vllm-omni's clients want strings, and nothing in its request
tells it from them. So it has a base URL of its own, which differs from /v1 in that alone.
"""

import json

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Scope, Send

PREFIX = "/open-webui"
LISTING = "/v1/audio/voices"


def for_open_webui(scope: Scope, send: Send) -> tuple[Scope, Send]:
    """Takes the prefix off a path, so that the key and every limit apply as they do without it."""
    root = scope.get("root_path", "").rstrip("/")
    path = scope.get("path", "").removeprefix(root)
    if scope["type"] != "http" or not path.startswith(f"{PREFIX}/v1/"):
        return scope, send
    path = path.removeprefix(PREFIX)
    raw_path = scope.get("raw_path", b"").replace(PREFIX.encode(), b"", 1)
    is_listing = (scope["method"], path) == ("GET", LISTING)
    plain = {**scope, "path": root + path, "raw_path": raw_path}
    return plain, ObjectListing(send).send if is_listing else send


class ObjectListing:
    def __init__(self, send: Send) -> None:
        self._send, self._body = send, b""
        self._start: Message | None = None

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] == 200:
            self._start = message
        elif self._start is None:
            await self._send(message)
        else:
            self._body += message.get("body", b"")
            if not message.get("more_body"):
                await self._finish(self._start)

    async def _finish(self, start: Message) -> None:
        listing = json.loads(self._body)
        spelled = {voice["name"].lower(): voice["name"] for voice in listing["uploaded_voices"]}
        listing["voices"] = [
            {"id": key, "name": spelled.get(key, key)} for key in listing["voices"]
        ]
        body = json.dumps(listing).encode()
        MutableHeaders(scope=start)["content-length"] = str(len(body))
        await self._send(start)
        await self._send({"type": "http.response.body", "body": body})
