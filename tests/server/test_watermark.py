"""With `--watermark`, every protocol's speech is marked, and none leaves without the mark."""

import io
from unittest.mock import Mock

import httpx
import numpy as np
import pytest
import soundfile

from tests.marks import is_found, spoken
from tests.server.drivers import DRIVERS, PATIENCE, RefusedError, serving
from tests.server.host import CuedClient
from voxcpm2_talker.audio.watermark import perth
from voxcpm2_talker.cli.flags import parse_arguments
from voxcpm2_talker.cli.serve import settings_of

CHUNK = spoken(48_000)[:48_000]  # the engine gives it twice


@pytest.fixture(scope="module")
def host():
    with serving(CuedClient(patch=CHUNK), watermark=True) as host:
        yield host


def post(host, **fields):
    url = f"{host.url}/v1/audio/speech"
    return httpx.post(url, json={"input": "Hello."} | fields, timeout=PATIENCE, trust_env=False)


def test_the_flag_is_off_unless_given():
    assert settings_of(parse_arguments(["serve", "demo", "--watermark"])).watermark
    assert not settings_of(parse_arguments(["serve", "demo"])).watermark


@pytest.mark.parametrize("driver", DRIVERS)
def test_every_protocol_is_marked_and_whole(host, driver):
    with driver(host) as client:
        samples = np.frombuffer(b"".join(client.chunks("Hello.")), "<i2") / 32768
    assert len(samples) == 2 * driver.sample_rate
    assert is_found(samples, driver.sample_rate)


@pytest.mark.parametrize(
    "fields",
    [
        {"watermark": False},
        {"speed": 0.5},
        {"speed": 2, "response_format": "flac"},
        {"response_format": "mp3", "stream_format": "audio"},
    ],
)
def test_no_request_loses_the_mark(host, fields):
    assert is_found(*soundfile.read(io.BytesIO(post(host, **fields).content)))


@pytest.mark.parametrize("driver", DRIVERS)
def test_if_marking_fails_no_audio_leaves_and_the_server_goes_on(host, driver, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(perth, "gains_of", Mock(side_effect=RuntimeError("planted")))
        with pytest.raises(RefusedError, match="watermark"), driver(host) as client:
            client.begin("Hello.")
    assert post(host).is_success
