"""How `serve` reads its flags and variables."""

import subprocess
import sys
from pathlib import Path

import pytest

from voxcpm2_talker.cli import main
from voxcpm2_talker.cli.flags import parse_arguments
from voxcpm2_talker.cli.serve import settings_of


def settings(*flags):
    return settings_of(parse_arguments(["serve", *flags]))


@pytest.mark.parametrize(
    ("arguments", "want"),
    [
        ([], (None, "127.0.0.1", 8000, [])),
        (["--max-num-seqs", "8"], (None, "127.0.0.1", 8000, ["--max-num-seqs", "8"])),
        (["--port", "1", "demo", "--seed", "2"], ("demo", "127.0.0.1", 1, ["--seed", "2"])),
        (["--host", "::", "--model", "demo"], ("demo", "::", 8000, [])),
    ],
)
def test_the_model_is_told_from_vllms_flags(arguments, want):
    args = parse_arguments(["serve", *arguments])
    assert (args.model, args.host, args.port, args.vllm_flags + args.other_flags) == want


@pytest.mark.parametrize(
    ("name", "variable", "flag", "want"),
    [
        ("preset", "fast", "realtime", ("exact", "fast", "realtime")),
        ("drain_seconds", "1.5", "0", (30, 1.5, 0)),
        ("hang_seconds", "0", "7", (90, 0, 7)),
        ("max_live_streams", "3", "auto", (None, 3, None)),
        ("allowed_hosts", "a.example, *.b.example", "*", ((), ["a.example", "*.b.example"], ["*"])),
    ],
)
def test_a_flag_outranks_its_variable(monkeypatch, name, variable, flag, want):
    monkeypatch.setenv(f"VOXCPM2_TALKER_{name.upper()}", "")
    default = settings()
    monkeypatch.setenv(f"VOXCPM2_TALKER_{name.upper()}", variable)
    found = default, settings(), settings(f"--{name.replace('_', '-')}={flag}")
    assert tuple(getattr(each, name) for each in found) == want


def test_named_paths_add_to_their_variable(monkeypatch):
    monkeypatch.setenv("VOXCPM2_TALKER_VOICES", '{"kept": "/k.wav", "alloy": "/replaced.wav"}')
    found = settings("--lora", "a=/x=1", "--lora=b=~/y", "--voice", "alloy=z.wav")
    assert found.loras == {"a": Path("/x=1"), "b": Path.home() / "y"}
    assert found.voices == {"kept": Path("/k.wav"), "alloy": Path.cwd() / "z.wav"}


def test_an_undocumented_variable_is_not_read(monkeypatch):
    for name in ("CORS", "API_KEYS", "MAX_BATCH_ITEMS", "PORT"):
        monkeypatch.setenv(f"VOXCPM2_TALKER_{name}", "tcp://service:80")
    assert not settings().api_keys


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--drain-seconds=-1", "--drain-seconds or VOXCPM2_TALKER_DRAIN_SECONDS must be"),
        ("--drain-seconds=1m", "--drain-seconds or VOXCPM2_TALKER_DRAIN_SECONDS must be"),
        ("--hang-seconds=nan", "--hang-seconds or VOXCPM2_TALKER_HANG_SECONDS must be"),
        ("--max-live-streams=0", "must be auto or a whole number above 0, not '0'"),
        ("--lora=a=x --lora=a=y", "'a' is given twice"),
        ("--voice=z.wav", "'z.wav' is not a name, then ="),
        ("--replicas=0", "--replicas"),
        ("--port=70000", "--port"),
    ],
)
def test_a_refused_flag_is_one_line(capsys, flag, cause):
    with pytest.raises(SystemExit) as ending:
        sys.exit(main(["serve", "demo", *flag.split()]))
    (line,) = capsys.readouterr().err.splitlines()
    assert ending.value.code and cause in line


@pytest.mark.parametrize("value", ["a=/somewhere", "[]", '{"a": 1}', '{"a": null}'])
def test_a_malformed_variable_shows_the_right_form(monkeypatch, capsys, value):
    monkeypatch.setenv("VOXCPM2_TALKER_LORAS", value)
    assert main(["serve", "demo"]) == 1
    assert "VOXCPM2_TALKER_LORAS must be JSON such as" in capsys.readouterr().err


def test_help_needs_no_library():
    command = [sys.executable, "-S", "-m", "voxcpm2_talker", "serve", "--help"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "--drain-seconds" in done.stdout, done.stderr
