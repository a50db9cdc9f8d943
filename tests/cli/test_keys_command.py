"""`voxcpm2-talker keys`, and what `serve --keys` checks before it looks for the model."""

import hashlib
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.keys import KeyCommands
from voxcpm2_talker.cli import main
from voxcpm2_talker.server.callers import key_file


@pytest.fixture
def keys(tmp_path):
    return KeyCommands(tmp_path / "keys.json")


def listed(keys):
    """Returns the rows of `list` without their dates."""
    return [(*row[:2], *row[3:]) for row in map(str.split, keys.run("list").splitlines()[1:])]


def id_of(key):
    return hashlib.sha256(key.encode()).hexdigest()[:8]


def test_the_key_is_shown_once_and_only_its_hash_is_kept(keys, capsys):
    (key,) = keys.run("add", "ann").splitlines()
    assert key not in keys.path.read_text() + keys.run("list") + capsys.readouterr().err
    content = json.loads(keys.path.read_text())
    assert content["version"] == 1
    assert content["callers"][0]["keys"][0]["sha256"] == hashlib.sha256(key.encode()).hexdigest()
    assert stat.S_IMODE(keys.path.stat().st_mode) == 0o600


def test_a_rotation_keeps_the_options_unless_they_are_given(keys, capsys):
    old = id_of(keys.add("ann", "--admin", "--max-streams=2", "--chars-per-minute=9000"))
    new = id_of(keys.add("ann", "--max-streams=3"))
    assert listed(keys) == [("ann", each, "admin", "3", "9000") for each in (old, new)]
    assert keys.run("add", "ann", status=1) == "" and "--id" in capsys.readouterr().err
    keys.run("remove", "ann", "--id", "", status=1)
    keys.run("remove", "ann", "--id", old)
    keys.run("set", "ann", "--no-admin", "--chars-per-minute=none")
    assert listed(keys) == [("ann", new, "caller", "3", "none")]
    keys.run("remove", "ann", "--id", new)
    assert listed(keys) == []


@pytest.mark.parametrize(
    "name", ["", "..", "a/b", "a b", "a\n", 'a"', "é", "a.", "a" * 65, "Anonymous", "KEY-2", "ANN"]
)
def test_an_unsafe_or_taken_name_is_refused(keys, name):
    keys.add("ann")
    before = keys.path.read_bytes()
    assert keys.run("add", name, status=1) == ""
    assert keys.path.read_bytes() == before


def test_a_rewrite_keeps_the_mode_the_owner_and_a_link(keys, tmp_path):
    keys.add("ann")
    keys.path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(keys.path, 1234, 5678)
    before = keys.path.stat()
    (link := tmp_path / "link").symlink_to(keys.path)
    KeyCommands(link).add("ben")
    after = keys.path.stat()
    assert after.st_ino != before.st_ino and link.is_symlink() and len(listed(keys)) == 2
    for field in ("st_mode", "st_uid", "st_gid"):
        assert getattr(after, field) == getattr(before, field)


def test_commands_at_once_lose_no_key(keys):
    with ThreadPoolExecutor(8) as pool:
        commands = (["keys", "add", f"user{n}", f"--file={keys.path}"] for n in range(16))
        assert not any(pool.map(main, commands))
    assert len(listed(keys)) == 16


def test_a_file_from_a_windows_editor_is_read(keys):
    keys.add("ann")
    keys.replace(b"\xef\xbb\xbf" + keys.path.read_bytes().replace(b"\n", b"\r\n"))
    assert key_file.read(keys.path).callers[0].name == "ann"


ANN = {"name": "ann", "keys": [{"sha256": "0" * 64}]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("vx_secret", "Invalid JSON"),
        ({"version": 2, "teams": []}, "version"),
        ([ANN | {"max_stream": 1}], "max_stream"),
        ([ANN | {"max_streams": 0}], "max_streams"),
        ([ANN | {"admin": "no"}], "admin"),
        ([ANN | {"name": "../ann"}], "not a caller's name"),
        ([ANN | {"keys": [{"sha256": "vx_secret"}]}], "sha256"),
        ([ANN, {"name": "Ann", "keys": []}], "whatever the case"),
        ([ANN, ANN | {"name": "ben"}], "listed 2 times"),
    ],
)
def test_a_broken_file_is_named_and_never_overwritten(keys, capsys, content, cause):
    whole = {"version": 1, "callers": content} if isinstance(content, list) else content
    keys.replace(data := (whole if isinstance(whole, str) else json.dumps(whole)).encode())
    keys.run("add", "cy", status=1)
    assert main(["serve", "/no/such/model", "--keys", str(keys.path)]) == 1
    lines = capsys.readouterr().err.splitlines()
    assert [cause in line and "vx_secret" not in line for line in lines] == [True, True]
    assert keys.path.read_bytes() == data


def test_a_missing_file_is_an_error_and_is_not_made(keys, capsys):
    keys.run("list", status=1)
    keys.run("remove", "ann", status=1)
    assert main(["serve", "/no/such/model", "--keys", str(keys.path)]) == 1
    assert capsys.readouterr().err.count("No such file") == 3
    assert not list(keys.path.parent.glob("keys*"))


def test_wyomings_caller_must_be_in_the_file(keys, capsys):
    keys.add("ann")
    flags = ["--keys", str(keys.path), "--wyoming-port=10200", "--wyoming-caller=ben"]
    assert main(["serve", "/no/such/model", *flags]) == 1
    assert f"a caller of {keys.path}" in capsys.readouterr().err
