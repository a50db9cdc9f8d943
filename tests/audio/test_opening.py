"""A pipe is read as a file is, up to a limit."""

import pytest

from tests.oracle import LOW
from tests.sounds import piped
from voxcpm2_talker import RequestError
from voxcpm2_talker.audio import opening


def test_a_pipe_can_be_read_twice():
    with piped(LOW) as path, opening.open_audio(path) as file:
        first = file.read()
        file.seek(0)
        assert first == file.read() == LOW.read_bytes()


def test_an_endless_pipe_is_refused(monkeypatch):
    monkeypatch.setattr(opening, "MAX_UPLOAD_MEBIBYTES", 2)
    with (
        piped("/dev/zero") as path,
        pytest.raises(RequestError, match="limit of 2 MiB"),
        opening.open_audio(path),
    ):
        pass
