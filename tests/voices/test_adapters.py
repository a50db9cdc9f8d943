"""Saved voices that have an adapter, with a clip or without one."""

import asyncio

import httpx
import pytest
from starlette.testclient import TestClient

from tests.oracle import LOW
from tests.server.host import CuedClient, app_on
from voxcpm2_talker import Request
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER
from voxcpm2_talker.voices import Voices

ROUTE = "/v1/audio/voices"
FORM = {"name": "Anna", "consent": "yes", "lora": "mine"}


@pytest.fixture
def engine():
    return CuedClient()


@pytest.fixture
def http(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path))
    return TestClient(app_on(engine), base_url="http://127.0.0.1")


@pytest.mark.parametrize("files", [None, {"audio_sample": LOW.read_bytes()}], ids=["bare", "clip"])
def test_a_voices_adapter_is_listed_and_reaches_the_engine(http, engine, files):
    assert http.post(ROUTE, data=FORM, files=files).json()["voice"]["lora"] == "mine"
    assert http.get(ROUTE).json()["uploaded_voices"][0]["lora"] == "mine"
    assert http.post("/v1/audio/speech", json={"input": "Hello.", "voice": "anna"}).is_success
    (prompt,) = engine.asked
    assert (prompt.lora, len(prompt.reference) > 0) == ("mine", bool(files))


@pytest.mark.parametrize(
    ("fields", "lora"), [({"lora": "other"}, "other"), ({"ref_audio": LOW}, "mine")]
)
def test_only_a_requests_own_adapter_replaces_the_voices(http, fields, lora):
    assert http.post(ROUTE, data=FORM).is_success
    request = Request("Hello.", voice="anna", **fields)
    assert asyncio.run(Voices(DEMO_FOLDER).apply(request, None)).lora == lora


def test_each_fault_is_named(http):
    assert "unknown lora '../x'" in http.post(ROUTE, data=FORM | {"lora": "../x"}).text
    assert "needs audio_sample" in http.post(ROUTE, data=FORM | {"ref_text": "Hello."}).text
    assert "audio_sample must be given" in http.post(ROUTE, data=FORM | {"lora": ""}).text
    assert not http.get(ROUTE).json()["uploaded_voices"]
    assert http.post(ROUTE, data=FORM).is_success
    export = http.get(f"{ROUTE}/anna/audio")
    assert export.status_code == httpx.codes.BAD_REQUEST and "no clip to export" in export.text


@pytest.mark.usefixtures("vllm_omni")
def test_vllm_omni_reads_a_store_with_a_voice_that_has_no_clip(http):
    from vllm_omni.entrypoints.openai.serving_speech import OmniOpenAIServingSpeech

    assert http.post(ROUTE, data=FORM).is_success
    files = {"audio_sample": LOW.read_bytes()}
    assert http.post(ROUTE, data=FORM | {"name": "Ben"}, files=files).is_success
    theirs = OmniOpenAIServingSpeech.for_diffusion(None, "model")
    assert theirs.uploaded_speakers.keys() == {"anna", "ben"}
    assert theirs._load_uploaded_audio("anna") is None
    assert theirs._load_uploaded_audio("ben") is not None
