"""The usage log's file."""

import json
import subprocess
import sys
from contextlib import closing

import pytest

from tests.server.echo import until
from voxcpm2_talker.cli import main
from voxcpm2_talker.server.usage import log as module
from voxcpm2_talker.server.usage.log import UsageLog


def numbers_in(path):
    return [json.loads(line)["n"] for line in path.read_text().splitlines()]


def test_it_is_private_and_a_restart_appends(tmp_path):
    path = tmp_path / "usage.jsonl"
    for n in range(2):
        with closing(UsageLog(path)) as log:
            log.add({"n": n})
    assert numbers_in(path) == [0, 1]
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("copies", [False, True])
def test_it_follows_a_rotation(tmp_path, copies):
    path, old = tmp_path / "usage.jsonl", tmp_path / "usage.jsonl.1"
    with closing(UsageLog(path)) as log:
        log.add({"n": 0})
        until(path.read_text)
        if copies:
            old.write_text(path.read_text())
            path.write_text("")
        else:
            path.rename(old)
        log.add({"n": 1})
    assert (numbers_in(old), numbers_in(path)) == ([0], [1])
    assert path.stat().st_mode & 0o777 == 0o600


def test_lines_wait_for_a_file_that_cannot_be_written(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(module, "MAX_WAITING_LINES", 3)
    monkeypatch.setattr(module, "RETRY_SECONDS", 0.01)
    path = tmp_path / "usage.jsonl"
    with closing(UsageLog(path)) as log:
        path.unlink()
        path.mkdir()
        for n in range(4):
            log.add({"n": n})
        until(lambda: "cannot be written" in caplog.text)
        path.rmdir()
        until(lambda: "being written again" in caplog.text)
    assert numbers_in(path) == [0, 1, 2]
    assert caplog.text.count("cannot be written") == 1
    assert "lacks 1 lines" in caplog.text


FULL_DISK = """
import logging, resource, sys, threading
from pathlib import Path
from voxcpm2_talker.server.usage.log import UsageLog

log = UsageLog(Path(sys.argv[1]))
has_failed = threading.Event()
logging.getLogger("voxcpm2_talker.server.usage.log").addFilter(lambda _: has_failed.set())
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (25, limits[1]))  # within the third line
for n in range(1000):
    log.add({"n": n})
has_failed.wait()
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
"""


def test_a_full_disk_tears_no_line_and_the_exit_writes_the_rest(tmp_path):
    path = tmp_path / "usage.jsonl"
    subprocess.run([sys.executable, "-c", FULL_DISK, path], check=True, timeout=300)
    assert numbers_in(path) == list(range(1000))


@pytest.mark.parametrize("engine", ["embedded", "vllm-omni"])
def test_serve_refuses_a_path_that_cannot_be_written(tmp_path, capsys, engine):
    path = tmp_path / "missing" / "usage.jsonl"
    assert main(["serve", "demo", "--engine", engine, "--usage-log", str(path)]) == 1
    assert f"--usage-log {path} cannot be written: No such file" in capsys.readouterr().err
