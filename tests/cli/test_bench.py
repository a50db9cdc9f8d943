"""The benchmark's arithmetic, and the command in this process. No test here depends on a speed."""

import json
import random
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tests.checkpoint import FULL, make_config
from tests.fake_cuda import FakeGpu, stage_of
from voxcpm2_talker.cli import main
from voxcpm2_talker.cli.bench import source
from voxcpm2_talker.cli.bench.figures import Spread, stalls, summarise
from voxcpm2_talker.cli.bench.jobs import KINDS, make_job
from voxcpm2_talker.cli.bench.limit import Limit
from voxcpm2_talker.cli.bench.scenarios import Scenario, plan
from voxcpm2_talker.cli.bench.targets.authors import Authors
from voxcpm2_talker.cli.bench.traffic import Round, Timing, play
from voxcpm2_talker.cli.bench.workload import Workload
from voxcpm2_talker.cuda_graphs.stages import run_stage
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, find_downloaded
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.presets import EXACT, FAST, REALTIME

QUICK = ["--rounds", "1", "--max-new-tokens", "2", "--device", "cpu"]


@pytest.fixture(autouse=True)
def with_a_rough_limit(monkeypatch):
    monkeypatch.setattr("voxcpm2_talker.cli.bench.limit.MIN_SECONDS", 0)


def timing(sent, *arrivals, seconds=0.5):
    return Timing(sent, [(arrival, seconds) for arrival in arrivals])


@pytest.mark.parametrize(
    ("arrivals", "want"),
    [
        ([9, 9.5, 10], []),
        ([1, 1.1, 1.2, 2.4], []),  # a gap of 1.2 s, covered by what came early
        ([1, 2, 2.1, 3.25], [0.5, 0.25]),
    ],
)
def test_an_underrun_is_a_player_running_dry(arrivals, want):
    assert stalls(timing(0, *arrivals)) == pytest.approx(want)


def test_a_players_buffer_shortens_its_first_silence():
    assert stalls(timing(0, 1, 2, 3), buffer=0.2) == pytest.approx([0.3, 0.5])


def test_figures_from_known_times():
    first = Round([timing(0, 1, 2), timing(1, 4, 4.5, 4.5, 5)], [None, 7])
    second = Round([timing(10, 10.5, 11), replace(timing(10, 12), interrupts=True)], [9])
    figures = summarise([first, second])
    assert (figures.requests, figures.peak_memory_bytes) == (4, 9)
    assert figures.rtf == Spread(median=1.5, low=1, high=2)
    assert figures.audio_per_second == Spread(median=0.675, low=0.6, high=0.75)
    assert figures.requests_per_second == Spread(median=0.7, low=0.4, high=1)
    assert (figures.first_audio_p50, figures.first_audio_p95) == pytest.approx((1.5, 2.85))
    assert (figures.gap_p50, figures.gap_max) == (0.5, 1)
    assert (figures.underruns, figures.stalled) == (1, 0.5)


def test_arrivals_are_even_or_exponential_and_the_same_for_every_target():
    def gaps(name):
        users = Scenario(name, 200).users(0, 1, gap=2)
        return np.array([late.delay - early.delay for early, late in pairwise(users)])

    assert set(gaps("staggered")) == {2}
    assert (gaps("poisson").mean(), gaps("poisson").std()) == pytest.approx((2, 2), rel=0.15)
    assert np.array_equal(gaps("poisson"), gaps("poisson"))
    assert plan(["long", "poisson"], [1, 4])[1:] == [Scenario("long", 4), Scenario("poisson", 4)]


def test_no_two_jobs_share_a_text_or_a_clip():
    first, second = (make_job(KINDS["cloned"], random.Random()) for _ in range(2))
    assert first.text != second.text and not np.array_equal(first.clip, second.clip)
    assert len(first.clip) == 5 * 16_000


def test_the_limit_counts_the_work_that_a_step_really_does():
    from torch.utils.flop_counter import FlopCounterMode

    config = read_config(source.FULL_SIZE)
    gpu = FakeGpu(config, CacheShape(16, 16, 256), 1, kernels=False)  # ours hide their products
    with gpu.mode, torch.no_grad(), FlopCounterMode(display=False) as counted:
        run_stage(stage_of("whole", 1, 16), gpu.model, gpu.cache, gpu.decode)
    size, operations, _ = zip(*Workload(config).parts(), strict=True)
    assert 0.98 < sum(operations) / counted.get_total_flops() <= 1
    assert sum(size) == pytest.approx(7.7e9, rel=0.02)
    by_memory = Limit(sum(size), 0, dict.fromkeys(("float32", "bfloat16"), 1e30))
    by_arithmetic = Limit(1e30, 0, dict.fromkeys(("float32", "bfloat16"), sum(operations)))
    assert by_memory.audio_per_second(Workload(config), 3) == pytest.approx(3 * 0.16)
    assert by_arithmetic.audio_per_second(Workload(config), 3) == pytest.approx(0.16)


@pytest.mark.parametrize(
    ("preset", "gigabytes", "operations"),
    [
        (EXACT, 7.7, {"bfloat16": 82e9, "float32": 2.9e9}),
        (FAST, 3.5, {"int8": 65e9, "float32": 2.9e9}),
        (REALTIME, 2.05, {"int8": 31e9, "bfloat16": 2.9e9}),
    ],
)
def test_the_limit_knows_each_presets_bytes_and_arithmetic(preset, gigabytes, operations):
    workload = Workload(read_config(source.FULL_SIZE), preset.cpu_quantization, preset.solver)
    counted = Counter()
    for part in workload.parts():
        counted[part.arithmetic] += part.operations
    assert counted == pytest.approx(operations, rel=0.03)
    assert sum(p.weight_bytes for p in workload.parts()) == pytest.approx(gigabytes * 1e9, rel=0.03)


def test_the_built_in_sizes_are_the_stand_ins(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(make_config(FULL)))
    ours, theirs = read_config(source.FULL_SIZE), read_config(tmp_path)
    assert [*Workload(ours).parts()] == [*Workload(theirs).parts()] and ours.vae == theirs.vae


def test_every_scenario_in_this_process_beside_the_authors(tmp_path, capsys):
    files = ["--json", str(tmp_path / "out.json"), "--plot", str(tmp_path / "out.png")]
    scenarios = ["--scenarios", "short,long,cloned,staggered,poisson,clips", "--concurrency", "2,1"]
    assert main(["bench", "--model", "demo", "--authors", *scenarios, *files, *QUICK]) == 0
    results = json.loads((tmp_path / "out.json").read_text())
    lines = {(line["target"], line["scenario"], line["streams"]): line for line in results["lines"]}
    assert len(lines) == 10 + 3 and ("voxcpm", "cloned", 1) in lines
    assert lines["voxcpm2-talker", "clips", 2]["figures"]["requests"] == 4
    for line in (lines["voxcpm2-talker", "long", 2], lines["voxcpm", "short", 1]):
        figures = line["figures"]
        seconds = figures["audio_per_second"]["median"] / figures["requests_per_second"]["median"]
        assert seconds == pytest.approx(0.32)
        assert figures["peak_memory_bytes"] > 1e8 and line["share_of_limit"] > 0
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr().out
    assert "GB/s" in printed and "| poisson x2" in printed and "(cloned x2)" in printed


def test_with_no_weights_at_hand_it_builds_random_ones_and_says_so(monkeypatch, capsys):
    monkeypatch.setattr(source, "find_downloaded", lambda repo: None)
    monkeypatch.setattr(source, "FULL_SIZE", DEMO_FOLDER)
    monkeypatch.setattr(source, "StoredWeights", None)
    assert main(["bench", "--scenarios", "cloned", "--concurrency", "1", *QUICK]) == 0
    assert "random weights of full size, built in memory" in capsys.readouterr().out


def test_ctrl_c_keeps_the_scenarios_that_are_done(monkeypatch, capsys):
    users_of = Scenario.users

    def interrupted(scenario, *arguments):
        if scenario.streams == 2:
            raise KeyboardInterrupt
        return users_of(scenario, *arguments)

    monkeypatch.setattr(Scenario, "users", interrupted)
    assert main(["bench", "--model=demo", "--scenarios=short", "--concurrency=1,2", *QUICK]) == 130
    assert "| short x1" in capsys.readouterr().out


def test_a_model_counts_as_downloaded_only_when_it_is_whole(tmp_path, monkeypatch):
    config = tmp_path / "config.json"
    config.write_text("{}")
    for found, want in ((None, None), (config, None), (DEMO_FOLDER / config.name, DEMO_FOLDER)):
        answer = found and str(found)
        monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, a=answer: a)
        assert find_downloaded("some/model") == want


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--scenarios", "short,huge"], "unknown scenario 'huge'"),
        (["--json", "nowhere/out.json"], "cannot write nowhere/out.json"),
        (["--plot", "out.txt"], "must end in one of .png"),
        (["--url", "127.0.0.1:8000"], "URL must look like"),
        (["--url", "http://127.0.0.1:port"], "URL must look like"),
        (["--url", "http://127.0.0.1", "--quantization", "int8"], "set where it starts"),
        (["--model", "./no model here"], "is not a folder"),
    ],
)
def test_mistakes_are_found_before_anything_is_measured(capsys, arguments, cause):
    assert main(["bench", *arguments]) == 1
    assert cause in capsys.readouterr().err


def test_a_plot_without_matplotlib_names_the_extra_before_any_work(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["bench", "--model=./no model here", f"--plot={tmp_path / 'out.png'}"]) == 1
    assert "voxcpm2-talker[plot]" in capsys.readouterr().err


@pytest.mark.parametrize("levels", ["0", "1,,4", "-1", "two", "99999"])
def test_a_bad_level_is_named(capsys, levels):
    with pytest.raises(SystemExit):
        main(["bench", f"--concurrency={levels}"])
    assert "is not a whole number from 1" in capsys.readouterr().err


def test_bench_and_doctor_need_only_what_a_bare_gpu_machine_has():
    absent = "vllm", "vllm_omni", "soundfile", "soxr", "av", "matplotlib", "psutil", "librosa"
    absent += "aiohttp", "websockets"
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
from voxcpm2_talker.cli import main
bench = ["bench", "--model=demo", "--scenarios=cloned", "--concurrency=1", *{QUICK}]
sys.exit(main(bench) or main(["doctor", "demo", "--device=cpu"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("Verdict: Every check passed.\n")


def test_the_authors_model_can_compile_for_a_numbered_gpu(monkeypatch):
    """Their model must get plain "cuda", and be used only on the thread that made it."""
    seen = []

    def note(*args, **options):
        seen.append((threading.current_thread(), options.get("device")))
        return model

    model = Mock(generate_streaming=lambda **options: (torch.ones(1) for _ in map(note, "ab")))
    model.to.return_value = model.eval.return_value = model.optimize.return_value = model
    monkeypatch.setattr("voxcpm.model.voxcpm2.VoxCPM2Model", note)
    monkeypatch.setattr(torch.cuda, "set_device", chosen := Mock())
    theirs = Authors(source.Source.find("demo"), torch.device("cuda", 1), None)
    users = Scenario("short", 2).users(0, 2, 0)
    assert not any(play(theirs, [user], Mock()).timings[0].error for user in users)
    chosen.assert_called_once_with(torch.device("cuda", 1))
    assert seen == [(seen[0][0], "cuda"), *[(seen[0][0], None)] * 4]
