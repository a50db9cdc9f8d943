"""`serve --api-key` reaches the server, and stays out of every command line."""

import json
import os
import subprocess
import sys

import pytest

from tests.keys import KeyCommands
from voxcpm2_talker.cli import main
from voxcpm2_talker.server.config import load_settings

PROGRAM = """
import json, psutil
from voxcpm2_talker.cli import main, serve

def report(args):
    process, keys = psutil.Process(), serve.settings_of(args).for_server().api_keys
    print(json.dumps([process.pid, process.cmdline()[3:], keys]))

serve.serve = report
main()
"""


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        (["--api-key", "first", "sec,ond"], ["first", "sec,ond"]),
        (["--api_key=first"], ["first"]),
        (["--api-key", "replaced", "--api-key", "-1", "demo"], ["-1", "demo"]),
        ([], ["from the variable"]),
    ],
)
def test_the_process_list_shows_no_key(flags, keys):
    command = [sys.executable, "-c", PROGRAM, "serve", "demo", *flags, "--port", "1"]
    env = os.environ | {"VLLM_API_KEY": "from the variable"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as server:
        assert json.load(server.stdout) == [server.pid, ["serve", "demo", "--port", "1"], keys]


@pytest.mark.parametrize(
    "words",
    [
        ["--hf-token", "hf_secret", "demo"],
        ["demo", "--hf_token=hf_secret", "--api-key", "k"],
        ["demo", "--hf-token", "--api-key", "k", "--hf-token", "hf_secret"],
    ],
)
def test_the_process_list_shows_no_hub_token(words):
    program = PROGRAM.replace("keys]", "process.environ()['HF_TOKEN']]")
    command = [sys.executable, "-c", program, "serve", *words, "--port", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert json.load(server.stdout)[1:] == [["serve", "demo", "--port", "1"], "hf_secret"]


def test_vllm_gets_no_key_and_asks_for_none_of_its_own(vllm_omni, monkeypatch, tmp_path):
    seen = []
    monkeypatch.setattr("vllm_omni.entrypoints.cli.main.main", lambda: seen.append(load_settings()))
    monkeypatch.setattr(sys, "argv", ["voxcpm2-talker"])
    monkeypatch.setattr(os, "environ", os.environ | {"VLLM_API_KEY": "outranked"})
    (config := tmp_path / "flags.yaml").write_text("api-key: outranked")
    flags = ["--api-key", "first", "second", "--uds", "no-greeting", "--config", str(config)]
    assert main(["serve", "demo", *flags]) == 0
    assert not {"first", "second"} & set(sys.argv)
    assert sys.argv[sys.argv.index("--api-key") + 1] == "" and "VLLM_API_KEY" not in os.environ
    assert seen[0].for_server([""]).api_keys == ["first", "second"]
    assert "first" not in repr(seen[0])


def test_beside_a_key_file_vllm_checks_no_key_itself(vllm_omni, tmp_path, monkeypatch):
    """It would refuse the file's keys."""
    seen = []
    monkeypatch.setattr("vllm_omni.entrypoints.cli.main.main", lambda: seen.append(load_settings()))
    monkeypatch.setattr(sys, "argv", ["voxcpm2-talker"])
    monkeypatch.setattr(os, "environ", os.environ | {"VLLM_API_KEY": "of the variable"})
    (config := tmp_path / "flags.yaml").write_text("api-key: outranked")
    (keys := KeyCommands(tmp_path / "keys.json")).add("ann")
    flags = ["--keys", str(keys.path), "--uds", "no-greeting", "--config", str(config)]
    assert main(["serve", "demo", *flags]) == 0
    assert sys.argv[sys.argv.index("--api-key") + 1] == "" and "VLLM_API_KEY" not in os.environ
    assert (seen[0].for_server([""]).api_keys, seen[0].key_file) == (["of the variable"], keys.path)
