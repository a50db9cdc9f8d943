"""The benchmark against the real server."""

import json

import pytest

from voxcpm2_talker.cli import main


def test_it_finds_the_rate_the_memory_and_the_model(demo, tmp_path):
    out = tmp_path / "out.json"
    flags = ["--scenarios=cloned,clips", "--concurrency=2", "--rounds=1", "--max-new-tokens=3"]
    with demo.counting() as gained:
        assert main(["bench", "--url", demo.url, f"--json={out}", *flags]) == 0
    cloned, clips = json.loads(out.read_text())["lines"]
    figures = cloned["figures"]
    seconds = figures["audio_per_second"]["median"] / figures["requests_per_second"]["median"]
    assert seconds == pytest.approx(3 * 0.16)
    assert figures["peak_memory_bytes"] > 1e8 and cloned["share_of_limit"] > 0
    assert clips["figures"]["requests"] == 4
    assert (gained["voice_cache_hits_total"], gained["voice_cache_misses_total"]) == (0, 5)


def test_the_agent_scenario_cancels_two_turns_of_every_four(demo, tmp_path, capsys):
    flags = ["--scenarios=agent", "--rounds=1", f"--json={tmp_path / 'out.json'}"]
    with demo.counting() as gained:
        assert main(["bench", "--url", demo.url, *flags]) == 0
    (line,) = json.loads((tmp_path / "out.json").read_text())["agents"]
    assert line["turns"] == 10 and line["first_audio"] > 0 < line["cancel_to_silence"]
    assert gained["takes_total.stop"] >= 22 and "Cancel to silence" in capsys.readouterr().out
