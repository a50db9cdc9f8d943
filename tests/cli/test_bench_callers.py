"""The `callers` scenario, with few callers."""

import json

from voxcpm2_talker.cli import main
from voxcpm2_talker.cli.bench import callers


def test_both_servers_are_measured(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(callers, "CALLERS", 5)
    monkeypatch.setattr(callers, "TURNS_PER_ROUND", 2)
    flags = [f"--model={tiny}", "--rounds=1", f"--json={tmp_path / 'out.json'}"]
    assert main(["bench", "--scenarios=callers", *flags]) == 0
    line = json.loads((tmp_path / "out.json").read_text())["callers"]
    assert (line["callers"], line["turns"]) == (5, 2)
    assert f"{line['with_keys'] / line['without_keys']:.3f}" in capsys.readouterr().out


def test_it_needs_a_model(capsys):
    assert main(["bench", "--scenarios=callers"]) == 1
    assert "give a --model" in capsys.readouterr().err
