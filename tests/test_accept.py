"""`make accept`: its budgets, how parts end, and a run with only a bare machine's packages."""

import os
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch

from accept import __main__ as command
from accept import parity, parts, whisper
from accept.machine import Machine
from accept.parts import Part, budget, plan
from accept.run import CANNOT_RUN, GRACE
from tests.bare import make_bare
from voxcpm2_talker import Speech
from voxcpm2_talker.cli.flags import make_parser

ROOT = Path(__file__).parents[1]
H100 = Machine("H100", 81_559 << 20)


def planned(machine, model=None):
    return list(plan(machine, Namespace(model=model, whisper="w", out=Path("out"))))


@pytest.mark.parametrize("seconds", [700, 100])
def test_parts_that_hang_leave_the_others_their_time(seconds):
    to_come, left = planned(H100, "demo"), seconds
    assert [part.name for part in to_come] == list(parts.NAMES)
    share = min(1, seconds / sum(part.seconds for part in to_come))
    for index, part in enumerate(to_come):
        left -= (given := budget(to_come[index:], left))
        assert given >= share * part.seconds - 1e-6
    assert left == pytest.approx(0)


def test_every_part_has_its_time_with_a_model_too():
    plain, with_model = planned(H100), planned(H100, "demo")
    assert parts.seconds_for(plain) + GRACE < 600
    kernels = [budget(each, parts.seconds_for(each)) for each in (plain, with_model)]
    assert kernels == [180, 180]


@pytest.mark.parametrize(("machine", "most"), [(H100, 256), (Machine("3070", 8 << 30), 32)])
def test_the_bench_of_a_gpu(machine, most):
    args = make_parser().parse_args(planned(machine)[-1].command[1:])
    assert (args.concurrency[0], args.concurrency[-1]) == (1, most)


@pytest.fixture
def accept(tmp_path, monkeypatch):
    """Returns a function that runs scripts as parts, and gives the exit status and the report."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def run(machine=H100, must_say="", **scripts):
        for name, script in scripts.items():
            (tmp_path / f"{name}.py").write_text(f"import os, sys, time\n{script}")
        made = [Part(name, [name], 1, must_say=must_say) for name in scripts]
        monkeypatch.setattr(command, "detect_machine", lambda: machine)
        monkeypatch.setattr(command, "plan", lambda *_: made)
        return command.main(["--out", str(tmp_path)]), (tmp_path / "report.md").read_text()

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_it_goes_on_past_parts_that_fail(accept):
    status, report = accept(
        raises=f"raise RuntimeError('in {Path.home()}/kernel.so')",
        crashes="print('so far'); os.kill(os.getpid(), 9)",
        lacks=f"print('it needs a package'); sys.exit({CANNOT_RUN})",
        works="print('3 passed')",
    )
    assert status == 1 and "raises failed, crashes failed, lacks not run." in report
    assert "| works | passed |" in report
    assert all(text in report for text in ("in ~/kernel.so", "so far", "it needs a package"))


def test_a_part_that_is_cut_off_keeps_what_it_measured(accept, monkeypatch):
    monkeypatch.setattr(command, "budget", lambda *_: 6)
    status, report = accept(
        slow="try: time.sleep(900)\nfinally: print('its figures')",
        deaf="import signal; signal.signal(2, signal.SIG_IGN); print(os.getpid()); time.sleep(900)",
    )
    assert status == 1 and "slow cut off, deaf cut off." in report and "its figures" in report
    with pytest.raises(ProcessLookupError):
        os.kill(int(report.partition("## deaf")[2].split("````")[1]), 0)


def test_tests_may_skip_only_without_a_gpu(accept):
    status, report = accept(Machine(), graphs="print('9 skipped in 1s')")
    assert status == 0 and "There is no GPU" in report and "| graphs | skipped |" in report
    assert accept(H100, graphs="print('9 skipped in 1s')")[0] == 1
    assert accept(Machine(fault="no driver"), graphs="print('9 skipped in 1s')")[0] == 1


def test_a_fast_path_that_is_off_is_not_accepted(accept):
    from voxcpm2_talker.cli.doctor.command import VERDICTS

    (must_say,) = (part.must_say for part in planned(H100) if part.name == "doctor")
    for verdict, want in (("ok", 0), ("slow", 1)):
        assert accept(must_say=must_say, doctor=f"print({VERDICTS[verdict]!r})")[0] == want


def test_the_failed_capture_is_the_last_test_of_its_process():
    files = [parts.GRAPH_TESTS, parts.ADAPTER_TESTS]
    listing = [sys.executable, "-m", *parts.PYTEST, "--collect-only", *files]
    printed = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True).stdout
    assert [line for line in printed.splitlines() if "::" in line][-1].endswith("one_has_failed")


@pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, run `make accept` itself")
def test_with_only_a_bare_machines_packages(tmp_path):
    python = make_bare(tmp_path / "bare")
    absent = "voxcpm2_talker voxcpm vllm av soundfile soxr sentencex librosa psutil"
    ask = f"import importlib.util as u; print([*filter(u.find_spec, {absent.split()})])"
    assert subprocess.check_output([python, "-I", "-c", ask], text=True) == "[]\n"

    settings = {"PYTHON": python, "OUT": tmp_path, "MODEL": "demo", "WHISPER": "not/downloaded"}
    make = ["make", "accept", *(f"{name}={value}" for name, value in settings.items())]
    env = os.environ | {"PYTHONPATH": "", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([*make, "ARGS=--seconds 3000"], cwd=ROOT, env=env, capture_output=True)
    report = (tmp_path / "report.md").read_text()
    assert done.returncode and "not accepted: parity not run, whisper not run." in report, report
    assert "pip install voxcpm==" in report and "This check needs not/downloaded" in report
    assert "There is no GPU" in report and "| short x8" in report
    assert (tmp_path / "bench.png").is_file()


def test_parity_passes_the_demo_and_finds_a_wrong_solver(monkeypatch, capsys):
    assert parity.main("demo") == 0
    monkeypatch.setitem(parity.CASES, "plain", ({"cfg_value": 1.9}, {}))
    assert parity.main("demo") == 1
    failed = [line.split()[1] for line in capsys.readouterr().out.split("\n") if "FAILED" in line]
    assert failed == ["plain"]


@pytest.mark.parametrize(
    ("transcript", "reason", "errors", "result"),
    [
        (" hello the next train is now boarding!", "stop", 0, "ok"),
        ("Hello next rain is now boarding.", "stop", 2, "ok"),
        ("Oh hello next rain is now boarding.", "stop", 3, "FAILED"),
        (whisper.SENTENCES[3], "stop", 6, "FAILED"),
        ("", "stop", 7, "FAILED"),
        (whisper.SENTENCES[0], "length", 0, "FAILED"),
    ],
)
def test_a_generation_needs_its_words_and_its_end(transcript, reason, errors, result):
    speech = Speech(audio=np.zeros(1), sample_rate=1, seed=0, finish_reason=reason, error=None)
    assert whisper.judge(whisper.SENTENCES[0], speech, transcript)[2:] == (
        str(errors),
        reason,
        result,
    )
