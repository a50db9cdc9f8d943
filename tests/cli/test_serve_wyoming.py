"""What `serve` refuses about `--wyoming-port`, before it looks for the model."""

import socket
import sys

import pytest

from voxcpm2_talker.cli import main


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def refusal(capsys, flags):
    assert main(["serve", "/no/such/model", *flags.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--wyoming-port={}", "address already in use"),
        ("--wyoming-port={0} --port={0}", "a port of its own"),
        ("--wyoming-port={} --headless", "--headless"),
        ("--wyoming-caller=key-1", "needs --wyoming-port"),
        ("--wyoming-port={} --api-key a", "--wyoming-caller key-1"),
        ("--wyoming-port={} --wyoming-caller=key-3 --api-key a b", "key-1 to key-2"),
    ],
)
def test_a_refusal_is_one_line(capsys, taken, flags, cause):
    assert cause in refusal(capsys, flags.format(taken))


def test_a_key_in_the_environment_needs_a_caller_too(capsys, monkeypatch, taken):
    monkeypatch.setenv("VLLM_API_KEY", "a")
    assert "--wyoming-caller" in refusal(capsys, f"--wyoming-port={taken}")


def test_a_missing_package_names_the_extra(capsys, monkeypatch, taken):
    monkeypatch.setitem(sys.modules, "wyoming", None)
    assert "[wyoming] extra" in refusal(capsys, f"--wyoming-port={taken}")
