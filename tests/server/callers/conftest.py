import pytest

from tests.server.drivers import PATIENCE
from voxcpm2_talker.server.protocols import connection
from voxcpm2_talker.server.protocols.wyoming import conversation, speech


@pytest.fixture(autouse=True)
def no_short_timers(monkeypatch):
    """Keeps a busy machine from closing a socket, or cutting a text, between a test's steps."""
    monkeypatch.setattr(conversation, "SECONDS_AFTER_FAILURE", PATIENCE)
    monkeypatch.setattr(speech, "DELAY_SECONDS", PATIENCE)
    monkeypatch.setattr(connection, "ENDING_SECONDS", PATIENCE / 2)
