"""A Wyoming port on loopback, and a client that uses the `wyoming` package's events."""

import socket
from contextlib import contextmanager
from types import SimpleNamespace as Bag

from anyio.from_thread import start_blocking_portal
from wyoming.event import Eventable, read_event, write_event
from wyoming.tts import Synthesize, SynthesizeVoice

from tests.server.host import app_on
from voxcpm2_talker.server.startup import start_wyoming


@contextmanager
def listening(engine=None, **settings):
    """Yields the `port`, the `service` and the event loop's `portal`, for `app_on`'s arguments."""
    service = app_on(engine, wyoming_port=0, **settings).state.service
    with start_blocking_portal() as portal:
        server = portal.call(start_wyoming, service)
        try:
            yield Bag(port=server.sockets[0].getsockname()[1], service=service, portal=portal)
        finally:
            portal.call(server.close)


class WyomingClient:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self._reader = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reader.close()
        self.socket.close()

    def send(self, *events):
        """Sends events, or bytes as they are, in one write."""
        with self.socket.makefile("wb", buffering=1 << 20) as file:
            unflushed = Bag(write=file.write, writelines=file.writelines, flush=lambda: None)
            for event in events:
                if isinstance(event, bytes):
                    file.write(event)
                else:
                    write_event(event.event() if isinstance(event, Eventable) else event, unflushed)

    def read(self):
        """Returns the next event, or None if the server has closed the connection."""
        return read_event(self._reader)

    def read_until(self, *kinds):
        events = []
        while not events or events[-1].type not in kinds:
            event = self.read()
            assert event, f"closed after {[(each.type, each.data) for each in events[-3:]]}"
            events.append(event)
        return events

    def read_to_the_end(self):
        return list(iter(self.read, None))

    def say(self, text, voice=None):
        self.send(Synthesize(text, SynthesizeVoice(voice) if voice else None))
        return self.read_until("audio-stop", "error")
