"""A server on loopback, and one small client for each protocol, all with the same methods."""

import base64
import json
import socket
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace as Bag

import httpx
import uvicorn
from anyio.from_thread import start_blocking_portal
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from wyoming.ping import Ping
from wyoming.tts import Synthesize, SynthesizeVoice

from tests.server.echo import RAW, until
from tests.server.host import app_on
from tests.server.wyoming import WyomingClient
from voxcpm2_talker.server.startup import start_wyoming

PATIENCE = 120
VOICE = "alloy"
ONE_STREAM = Bag(has_room=lambda present, newcomer: not present)  # a `capacity`


@contextmanager
def serving(engine=None, **settings):
    """Serves every protocol of one service, for `app_on`'s arguments, and yields its addresses.

    `host.portal.call` runs a function on the server's event loop.
    """
    app = app_on(engine, wyoming_port=0, **{"wyoming_caller": "key-1"} | settings)
    service = app.state.service
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", 0)) as listener, start_blocking_portal() as portal:
        port = listener.getsockname()[1]
        wyoming = portal.call(start_wyoming, service)
        running = portal.start_task_soon(server.serve, [listener])
        try:
            until(lambda: server.started or running.done())
            yield Bag(
                url=f"http://127.0.0.1:{port}",
                ws=f"ws://127.0.0.1:{port}",
                port=port,
                wyoming_port=wyoming.sockets[0].getsockname()[1],
                service=service,
                portal=portal,
            )
        finally:
            portal.call(wyoming.close)
            server.should_exit = True
            running.result(PATIENCE)


class RefusedError(Exception):
    """A protocol's own error. `status` is an HTTP status, or None where the protocol has none."""

    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Driver(ExitStack):
    """A client, to be used in a `with` block. Every method raises `RefusedError` for an error.

    A subclass has `chunks(text)`, which sends a whole text and yields its audio.
    """

    sample_rate = 48_000
    is_a_socket = True  # it stays connected between two texts
    has_headers = True  # and so a key and an origin

    def __init__(self, host, key=None, origin=None, voice=VOICE):
        super().__init__()
        self.host = host
        self.voice = voice
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.headers |= {"Origin": origin} if origin else {}

    def __enter__(self):
        try:
            self.connect()
        except BaseException:
            self.close()
            raise
        return self

    def begin(self, text):
        """Sends a text, and waits for its first audio."""
        self._rest = self.chunks(text)
        self._first = next(self._rest)

    def finish(self):
        """Reads the text that has begun to its end, and returns its seconds of audio."""
        return len(b"".join([self._first, *self._rest])) / 2 / self.sample_rate

    def say(self, text):
        self.begin(text)
        return self.finish()


class HttpStream(Driver):
    is_a_socket = False

    def connect(self):
        options = {"headers": self.headers, "timeout": PATIENCE, "trust_env": False}
        self._http = self.enter_context(httpx.Client(verify=False, **options))

    def chunks(self, text):
        body = {
            "input": text,
            "voice": self.voice,
            "response_format": "pcm",
            "stream_format": "sse",
        }
        url = f"{self.host.url}/v1/audio/speech"
        answer = self.enter_context(self._http.stream("POST", url, json=body))
        if answer.is_error:
            raise RefusedError(answer.status_code, answer.read().decode())
        for event in (json.loads(line[5:]) for line in answer.iter_lines() if line[:5] == "data:"):
            if "error" in event:
                raise RefusedError(event["error"]["code"], event["error"]["message"])
            if "audio" in event:
                yield base64.b64decode(event["audio"])


class WebSocketDriver(Driver):
    def connect(self):
        url = self.host.ws + self.route
        try:
            self.socket = self.enter_context(
                connect(url, additional_headers=self.headers, proxy=None, open_timeout=PATIENCE)
            )
        except InvalidStatus as error:
            answer = error.response
            raise RefusedError(answer.status_code, bytes(answer.body).decode()) from error

    def send(self, **fields):
        self.socket.send(json.dumps(fields))

    def receive(self):
        message = self.socket.recv(PATIENCE)
        return json.loads(message) if isinstance(message, str) else message


class OmniSocket(WebSocketDriver):
    route = "/v1/audio/speech/stream"

    def connect(self):
        super().connect()
        self.send(type="session.config", voice=self.voice, response_format="pcm", stream_audio=True)

    def chunks(self, text):
        self.send(type="input.text", text=text)
        self.send(type="input.done")
        errors = []
        while isinstance(event := self.receive(), bytes) or event["type"] != "session.done":
            if isinstance(event, bytes):
                yield event
            elif event["type"] == "error":
                errors.append(event["message"])
        if errors:
            raise RefusedError(None, errors[0])


class Cartesia(WebSocketDriver):
    route = "/tts/websocket"

    def chunks(self, text):
        self.send(transcript=text, voice=self.voice, output_format=RAW)
        while (event := self.receive())["type"] != "done":
            if event["type"] == "error":
                raise RefusedError(event["status_code"], event["message"])
            yield base64.b64decode(event["data"])


class Realtime(WebSocketDriver):
    route = "/v1/realtime?model=gpt-realtime"
    sample_rate = 24_000

    def chunks(self, text):
        message = {"role": "user", "content": [{"type": "input_text", "text": text}]}
        response = {"input": [message], "audio": {"output": {"voice": self.voice}}}
        self.send(type="response.create", response=response)
        while (event := self.receive())["type"] not in ("response.done", "error"):
            if event["type"] == "response.output_audio.delta":
                yield base64.b64decode(event["delta"])
        details = event["response"]["status_details"] if "response" in event else event
        if error := (details or {}).get("error"):
            statuses = {"rate_limit_exceeded": 429, "server_error": 500}
            raise RefusedError(statuses.get(error["code"], 400), error["message"])


class Wyoming(Driver):
    has_headers = False

    def connect(self):
        self.client = self.enter_context(WyomingClient(self.host.wyoming_port))
        self.client.send(Ping())
        self.receive()

    def receive(self):
        event = self.client.read()
        if event.type == "error":
            raise RefusedError(int(event.data["code"]), event.data["text"])
        return event

    def chunks(self, text):
        self.client.send(Synthesize(text, SynthesizeVoice(self.voice)))
        while (event := self.receive()).type != "audio-stop":
            if event.payload:
                yield event.payload


DRIVERS = HttpStream, OmniSocket, Cartesia, Realtime, Wyoming
