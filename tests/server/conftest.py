import pytest

from tests.keys import KeyCommands
from voxcpm2_talker.server.callers import keys as server_keys


@pytest.fixture
def keys(tmp_path, monkeypatch):
    """A key file, whose changes a server sees soon."""
    monkeypatch.setattr(server_keys, "POLL_SECONDS", 0.05)
    return KeyCommands(tmp_path / "keys.json")
