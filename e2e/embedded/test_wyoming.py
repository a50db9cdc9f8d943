from wyoming.info import Describe
from wyoming.tts import Synthesize, SynthesizeVoice

from tests.server.wyoming import WyomingClient


def test_the_port_is_served(server):
    with WyomingClient(server.wyoming_port) as client:
        client.send(Describe(), Synthesize("Hello.", SynthesizeVoice("nobody")))
        info, error = client.read_to_the_end()
    assert info.type == "info" and "unknown voice" in error.data["text"]
