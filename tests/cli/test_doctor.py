"""The doctor passes a healthy machine, and finds each fault that it is meant to find."""

import shutil
from pathlib import Path

import pytest
import torch

from tests.recorder import Recorder
from voxcpm2_talker.cli import main
from voxcpm2_talker.cli.bench.benchmark import Benchmark
from voxcpm2_talker.cli.doctor import command, toolchain
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.cuda_graphs.staging import DecodeStaging
from voxcpm2_talker.model import ops


@pytest.fixture
def examine(capsys, monkeypatch):
    """Runs the doctor without its benchmark. Returns the status, each result, and the report."""

    def run(*flags):
        monkeypatch.setattr(Benchmark, "measure", lambda self, target: None)
        status = main(["doctor", "demo", "--device=cpu", "--presets=", "--whisper=off", *flags])
        report = capsys.readouterr().out
        rows = [line.split("|") for line in report.splitlines() if line.startswith("|")]
        return status, {row[1].strip(): row[2].strip() for row in rows[2:]}, report

    return run


def at_start_up(monkeypatch, action):
    monkeypatch.setattr(Talker, "start", lambda talker, graphs: action(talker))


@pytest.mark.parametrize(
    "flags", [["--dtype=bfloat16"], ["--quantization=int8"], ["--quantization=int4"]]
)
def test_a_healthy_machine(examine, flags):
    status, results, report = examine(*flags)
    assert (status, set(results.values())) == (0, {"ok"}), report
    assert len(results) >= 5 and "torch 2." in report and flags[0].partition("=")[2] in report


def test_each_presets_cost_is_measured(examine, monkeypatch):
    def transcribe_one_word(self, samples, rate):
        assert rate == 48_000 and len(samples) > rate
        return "the"

    monkeypatch.setattr(command.Transcriber, "__init__", lambda self, name: None)
    monkeypatch.setattr(command.Transcriber, "__call__", transcribe_one_word)
    status, _, report = examine("--presets=exact,realtime", "--whisper=mine")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in report.splitlines()]
    exact, realtime = (row for row in rows if row and row[0] in ("exact", "realtime"))
    assert status == 0 and exact[1:3] == ["euler, 10 steps", "float32"], report
    assert realtime[1:3] == ["ab2, 5 steps, cfg_interval 2", "int4"]
    for *_, rtf, streams, distance, misheard in (exact, realtime):
        assert float(rtf) > 0 and streams.isdecimal() and misheard == "53 of 61"
        assert 10 < float(distance.removesuffix(" dB")) < 40


def test_without_whisper_the_presets_are_still_measured(examine, tmp_path):
    status, _, report = examine("--presets=fast", f"--whisper={tmp_path}")
    assert status == 0 and "No words were checked" in report and "| not checked" in report


def test_graphs_are_reported_and_a_rejected_one_is_only_slow(examine, monkeypatch):
    def start(talker):
        talker.prefiller.capture(Recorder())
        stage = next(iter(talker.prefiller.graphs.replays))
        talker.prefiller.graphs.rejected[stage] = "it\nfailed"
        talker.kernels = {"gate": None, "store": "no compiler"}

    at_start_up(monkeypatch, start)
    status, results, report = examine()
    slow = [check.split("[")[0] for check, result in results.items() if result != "ok"]
    assert (status, slow) == (0, ["Kernel store", "Graph prefill"]), report
    assert results["Prefill graphs"] == results["Kernel gate"] == "ok"
    assert "a fast path is off" in report


@pytest.mark.parametrize(
    "flag", ["--dtype=float32", "--dtype=bfloat16", "--quantization=int8", "--quantization=int4"]
)
def test_a_fast_path_that_is_wrong(examine, monkeypatch, flag):
    def forgetful(cache, q, positions, *rest):
        return ops.attend_paged(cache, q, positions // 2, *rest)

    at_start_up(monkeypatch, lambda talker: setattr(talker.model.ops, "attend_paged", forgetful))
    status, results, report = examine(flag)
    assert (status, results["Staggered against solo: patches, step by step"]) == (1, "FAILED"), (
        report
    )
    assert "Do not serve" in report


def test_the_faintest_leak_between_requests(examine, monkeypatch):
    load = DecodeStaging.load

    def leaking(self, rows, size):
        load(self, rows, size)
        self.buffers.x[0] += 1e-6 * self.buffers.x[len(rows) - 1]

    monkeypatch.setattr(DecodeStaging, "load", leaking)
    status, results, _ = examine()
    failed = [check for check, result in results.items() if result != "ok"]
    assert (status, failed) == (1, ["Other neighbours, and NaN in the cache"])


def test_a_crash_still_gives_a_report_without_the_users_name(examine, monkeypatch):
    def crash(*args):
        raise RuntimeError(f"CUDA error in {Path.home()}/kernel.so")

    monkeypatch.setattr(command, "start_talker", crash)
    status, results, report = examine()
    assert (status, results) == (1, {"The run itself": "FAILED"})
    assert "CUDA error in ~/kernel.so" in report and "software:" in report


def test_ctrl_c_keeps_the_checks_that_are_done(examine, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(command, "staggered", interrupt)
    status, results, report = examine()
    assert (status, results["Start-up"], results["The run itself"]) == (130, "ok", "stopped")
    assert "some checks have not run" in report


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_python_h_is_found_or_its_package_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(toolchain.sysconfig, "get_path", lambda *_: tmp_path)
    without = toolchain.toolchain()
    assert without.status == "slow" and "no Python.h" in without.detail and "-dev" in without.detail
    (tmp_path / "Python.h").write_text("#include <absent.h>\n")
    assert "absent.h" in toolchain.toolchain().detail
    (tmp_path / "Python.h").write_text("")
    assert toolchain.toolchain().status == "ok"


@pytest.mark.parametrize(("named", "cause"), [("", "install gcc"), ("absent-cc", "does not run")])
def test_on_a_gpu_a_missing_compiler_is_named(examine, monkeypatch, tmp_path, named, cause):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", named)
    monkeypatch.setattr(command.Source, "load", None)  # the run ends there
    assert toolchain.CHECK not in examine()[1]
    monkeypatch.setattr(command, "pick_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr("voxcpm2_talker.cli.bench.benchmark.describe", lambda device: {})
    _, results, report = examine()
    assert results[toolchain.CHECK] == "slow" and cause in report
