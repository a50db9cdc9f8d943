"""Every protocol tells its session who is calling."""

import pytest
from starlette.testclient import TestClient

from tests.server.echo import RAW, Call
from tests.server.host import app_on
from tests.server.protocols.test_websocket import receive_utterance, say
from voxcpm2_talker.server.service import Service


@pytest.mark.parametrize(
    ("keys", "name"), [([], "anonymous"), (["a secret"], "key-1"), (["b", "a secret"], "key-2")]
)
def test_the_caller_is_found_from_the_key(monkeypatch, keys, name):
    def recorded(*arguments, **options):
        sessions.append(open_session(*arguments, **options))
        return sessions[-1]

    sessions = []
    open_session = Service.session
    monkeypatch.setattr(Service, "session", recorded)
    http = TestClient(app_on(api_keys=keys), headers={"Authorization": "Bearer a secret"})
    http.post("/v1/audio/speech", json={"input": "One."})
    http.post("/v1/audio/speech/batch", json={"items": [{"input": "One."}]})
    for route in ("/tts/bytes", "/tts/sse"):
        http.post(route, json={"transcript": "One.", "output_format": RAW})
    with http.websocket_connect("/tts/websocket") as socket:
        Call(socket, {"output_format": RAW}).say("a", "One.")
    with http.websocket_connect("/v1/audio/speech/stream") as socket:
        socket.send_json({"type": "session.config"})
        say(socket, "One.")
        receive_utterance(socket)
    assert [session.caller.name for session in sessions] == [name] * 6
