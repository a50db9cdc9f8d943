"""The `protocols` scenario, against a server whose engine answers at once."""

import json

from tests.server.drivers import serving
from tests.server.echo import EchoClient
from tests.server.host import CuedClient
from voxcpm2_talker.cli import main

FLAGS = ["bench", "--scenarios=protocols", "--rounds=1"]


def test_each_text_goes_through_every_protocol(tmp_path, capsys):
    engine = EchoClient()
    engine.released = True
    with serving(engine) as host:
        flags = [f"--url={host.url}", f"--wyoming-port={host.wyoming_port}"]
        assert main([*FLAGS, *flags, f"--json={tmp_path / 'out.json'}"]) == 0
    lines = json.loads((tmp_path / "out.json").read_text())["protocols"]
    assert [line["protocol"] for line in lines] == ["Cartesia", "Realtime", "Wyoming"]
    assert all(line["turns"] == 10 and line["first_audio"] > 0 for line in lines)
    assert len(engine.texts) == 33 and engine.texts[::3] == engine.texts[1::3] == engine.texts[2::3]
    assert "Over Cartesia's" in capsys.readouterr().out


def test_a_failed_turn_gives_no_figures(capsys):
    with serving(CuedClient({0: [None, "fails"]})) as host:
        assert main([*FLAGS, f"--url={host.url}"]) == 1
    printed = capsys.readouterr()
    assert "planted" in printed.err and not printed.out


def test_the_wyoming_port_needs_its_scenario(capsys):
    assert main(["bench", "--wyoming-port=10200"]) == 1
    assert "for the protocols scenario" in capsys.readouterr().err
