"""Keys, origins, limits, deadlines, the drain and metrics hold on every protocol."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
from prometheus_client import REGISTRY
from wyoming.tts import Synthesize

from tests.server.drivers import DRIVERS, ONE_STREAM, HttpStream, RefusedError, serving
from tests.server.echo import EchoClient, until
from voxcpm2_talker.server.config import Cors
from voxcpm2_talker.server.protocols import connection

pytestmark = pytest.mark.parametrize("driver", DRIVERS)

SHORT = "Hello."  # one patch
STALLS = "Please wait here."  # three patches, the last two when the engine is released
PATCH_SECONDS = 0.16


@pytest.fixture
def engine():
    return EchoClient()


@contextmanager
def refused(*statuses, saying=None):
    with pytest.raises(RefusedError, match=saying) as caught:
        yield
    assert caught.value.status in (*statuses, None)


def counted(name, **labels):
    return REGISTRY.get_sample_value(f"voxcpm2_{name}", labels) or 0


def is_at_rest(host):
    service = host.service
    is_busy = service.drain.calls or service.conversations
    return not (is_busy or service.synthesizer.admission.live_streams)


def test_keys(driver, engine):
    with serving(engine, api_keys=["one", "two"], wyoming_caller="key-2") as host:
        for key in (None, "three") if driver.has_headers else ():
            with refused(401, 403), driver(host, key) as client:
                client.say(SHORT)
        assert not engine.texts
        spying = patch.object(host.service, "session", wraps=host.service.session)
        with spying as spy, driver(host, "two") as client:
            assert client.say(SHORT) == pytest.approx(PATCH_SECONDS)
    assert {call.caller.name for (_, _, call), _ in spy.call_args_list} == {"key-2"}


def test_origins(driver, engine):
    with serving(engine, cors=Cors(["https://listed.example"])) as host:
        if driver.has_headers:
            with refused(403), driver(host, origin="https://other.example") as client:
                client.say(SHORT)
        else:  # all that a page can send to this port is HTTP
            with refused(400), driver(host) as client:
                head = b"POST / HTTP/1.1\r\nOrigin: https://other.example\r\n\r\n"
                client.client.send(head, Synthesize(SHORT))
                client.receive()
        assert not engine.texts
        with driver(host, origin="https://listed.example") as client:
            assert client.say(SHORT)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [({"limit": 1}, "queue_full"), ({"capacity": ONE_STREAM}, "too_many_streams")],
)
def test_admission_refuses_it_and_counts_it(driver, engine, limit, cause):
    before = counted("refusals_total", cause=cause)
    with serving(engine, **limit) as host:
        for present, newcomer in ((HttpStream, driver), (driver, HttpStream)):
            with present(host) as first, newcomer(host) as second:
                first.begin(STALLS)
                with refused(429):
                    second.say(SHORT)
            until(lambda: is_at_rest(host) and not engine.running)
        with driver(host) as client:
            assert client.say(SHORT)
    assert engine.texts == [STALLS, STALLS, SHORT]
    assert counted("refusals_total", cause=cause) == before + 2


def test_the_limit_of_sockets(driver, engine, monkeypatch):
    monkeypatch.setattr(connection, "MAX_SOCKETS", 1)
    with serving(engine) as host, driver(host) as first:
        if driver.is_a_socket:
            with refused(429, saying="limit of 1"), driver(host):
                pass
        assert first.say(SHORT)


def test_its_speech_has_a_deadline(driver, engine):
    with serving(engine) as host, driver(host) as client:
        client.say(SHORT)
    (deadline,) = engine.deadlines
    assert (deadline.order, deadline.lead, deadline.patch_seconds) == (0, 0, PATCH_SECONDS)


def test_a_drain_refuses_newcomers_and_lets_speech_end(driver, engine):
    with serving(engine, drain_seconds=600) as host, driver(host) as client:
        drain = host.service.drain
        client.begin(STALLS)
        drain.on_sigterm()
        with refused(503, saying="shutting down"), driver(host) as late:
            late.say(SHORT)
        drain.close_idle_sockets()
        assert not drain.is_over
        engine.released = True
        assert client.finish() == pytest.approx(3 * PATCH_SECONDS)
        until(lambda: drain.is_over)  # although the client has not left


def test_the_end_of_a_drain_is_the_protocols_error(driver, engine):
    with serving(engine) as host, driver(host) as client:
        client.begin(STALLS)
        host.portal.call(host.service.end_sessions, "it is over")
        with refused(500, saying="it is over"):
            client.finish()
        until(lambda: not engine.running)


def test_metrics(driver, engine):
    def counts():
        speeches = [counted("speeches_total", outcome=each) for each in ("done", "cancelled")]
        calls = sum(counted("calls_total", gaps=each) for each in ("none", "some"))
        return [*speeches, counted("first_audio_seconds_count"), calls]

    before = counts()
    with serving(engine) as host:
        with driver(host) as client:
            client.say(SHORT)
        with driver(host) as client:
            client.begin(STALLS)
        until(lambda: is_at_rest(host) and counts()[-1] >= before[-1] + 2)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 2, 2]
