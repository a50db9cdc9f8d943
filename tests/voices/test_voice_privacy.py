"""An upload's consent stays out of the log, and a designed voice is private from the start."""

import logging

from starlette.testclient import TestClient

from tests.oracle import LOW
from tests.server.host import app_on
from tests.voices.test_store_permissions import assert_private, store  # noqa: F401
from tests.voices.test_voices import Speaker, clip_of, tone
from voxcpm2_talker.voices import Voices


def test_an_uploads_consent_is_not_logged(caplog):
    caplog.set_level(logging.DEBUG, "voxcpm2_talker")
    form = {"name": "Anna", "consent": "signed by Ms. Secret"}
    files = {"audio_sample": LOW.read_bytes()}
    TestClient(app_on()).post("/v1/audio/voices", data=form, files=files).raise_for_status()
    assert "saved voice 'Anna'" in caplog.text and "Secret" not in caplog.text


def test_a_designed_voice_is_private(tiny, store):  # noqa: F811
    clip_of(Voices(tiny), Speaker(tone()))
    assert list(store.glob("designed/*/alloy.wav"))
    assert_private(store)
