"""vllm-omni's own routes and store behind the gateway, with no engine."""

import asyncio
import multiprocessing
import os
import resource
import signal
import sys
from types import SimpleNamespace as Namespace

import httpx
import numpy as np
import pytest
from fastapi import FastAPI

from tests.oracle import HIGH, LOW
from tests.sounds import written
from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.audio.clips import read_at_own_rate
from voxcpm2_talker.checkpoint import DEMO_FOLDER
from voxcpm2_talker.request import mode_of
from voxcpm2_talker.voices import Voices

pytest.importorskip("vllm_omni")
from vllm_omni.entrypoints.openai.api_server import router
from vllm_omni.entrypoints.openai.serving_speech import OmniOpenAIServingSpeech

from voxcpm2_talker.gateway import Gateway
from voxcpm2_talker.omni.voices import recover_uploads

ROUTE = "/v1/audio/voices"
OLD, NEW = (LOW, "The old one."), (HIGH, "The new one.")
FLAGS = dict.fromkeys(["allowed_origins", "allowed_methods", "allowed_headers"], ("*",))
FLAGS |= {"allow_credentials": False, "enable_request_id_headers": False}
ENGINE = Namespace(
    model_config=Namespace(
        model="demo", revision=None, allowed_media_domains=None, allowed_local_media_path=""
    ),
    vllm_config=Namespace(scheduler_config=Namespace(max_num_seqs=1)),
)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path))
    return tmp_path


class Host:
    """What a server does with its store, from start-up on."""

    def __init__(self, gateway=True, key=None):
        self.speech = OmniOpenAIServingSpeech.for_diffusion(None, "model")
        recover_uploads(self.speech)
        self.app = FastAPI()
        self.app.include_router(router)
        self.app.state.openai_serving_speech, self.app.state.api_server_count = self.speech, 1
        self.app.state.args = Namespace(**FLAGS, api_key=key and [key])
        self.app.state.engine_client = ENGINE
        if gateway:
            self.app.add_middleware(Gateway)

    async def send(self, method, path=ROUTE, **options):
        transport = httpx.ASGITransport(self.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
            return await http.request(method, path, **options)

    def uploading(self, clip, text, name="Anna", consent="yes"):
        data = clip if isinstance(clip, bytes) else clip.read_bytes()
        form = {"name": name, "consent": consent, "ref_text": text}
        return self.send("POST", data=form, files={"audio_sample": ("a.wav", data, "audio/wav")})

    def upload(self, *voice, **fields):
        return asyncio.run(self.uploading(*voice, **fields))

    def ask(self, method, path=ROUTE, **options):
        return asyncio.run(self.send(method, path, **options))

    def assert_has(self, clip, text):
        assert self.speech.uploaded_speakers["anna"]["ref_text"] == text
        assert np.array_equal(self.speech._load_uploaded_audio("anna")[0], samples_of(clip))


def samples_of(clip):
    return read_at_own_rate(clip)[0]


def assert_python_has(clip, text, name="anna", mapped=None):
    request = Voices(DEMO_FOLDER, mapped).apply(Request("Hi", voice=name), None)
    assert (request.ref_text, mode_of(request)) == (text, "continuation")
    assert np.array_equal(samples_of(request.ref_audio), samples_of(clip))


def test_python_opens_what_vllm_omni_alone_wrote():
    stereo = written(np.random.default_rng(0).uniform(-1, 1, (50_000, 2)), 44_100)
    Host(gateway=False).upload(stereo, "Café 声", name="Émile 声").raise_for_status()
    assert "émile 声" in Voices(DEMO_FOLDER).names()
    assert_python_has(stereo, "Café 声", "ÉMILE 声")


def test_a_saved_voice_comes_before_a_built_in_and_a_mapped_one_until_it_is_deleted():
    (host := Host()).upload(*OLD, name="Alloy").raise_for_status()
    assert_python_has(*OLD, "alloy")
    assert_python_has(*OLD, "alloy", {"alloy": HIGH})
    host.ask("DELETE", f"{ROUTE}/alloy").raise_for_status()
    assert Voices(DEMO_FOLDER).apply(Request("Hi", voice="alloy"), None).ref_audio == HIGH


def test_other_files_in_the_store_do_no_harm(store):
    (host := Host(gateway=False)).upload(*OLD).raise_for_status()
    host.ask("POST", data={"name": "numbers", "consent": "y", "speaker_embedding": "[1]"})
    (store / "cut.safetensors").write_bytes(next(store.glob("Anna*")).read_bytes()[:-1])
    (store / "folder.safetensors").mkdir()
    assert_python_has(*OLD)
    with pytest.raises(RequestError, match="'numbers' has no clip"):
        assert_python_has(*OLD, "numbers")


@pytest.mark.parametrize("has_links", [True, False])
def test_a_replaced_voice_leaves_one_file_and_a_deleted_one_none(store, monkeypatch, has_links):
    def refuse(*_, **__):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    (host := Host()).upload(*OLD).raise_for_status()
    host.upload(*NEW, name=" ANNA ").raise_for_status()
    assert len(list(store.iterdir())) == 1
    Host().assert_has(*NEW)
    host.ask("DELETE", f"{ROUTE}/anna").raise_for_status()
    assert not list(store.iterdir())


def test_uploads_and_deletions_at_once_leave_the_disk_as_the_listing_says(store):
    async def crowd():
        rounds = [host.uploading(*(OLD, NEW)[turn % 2]) for turn in range(8)]
        rounds += [host.send("DELETE", f"{ROUTE}/anna") for _ in range(4)]
        return await asyncio.gather(*rounds)

    (host := Host()).upload(*OLD).raise_for_status()
    assert {response.status_code for response in asyncio.run(crowd())} <= {200, 404}
    listed = [voice["file_path"] for voice in host.speech.uploaded_speakers.values()]
    assert [str(path) for path in store.iterdir()] == listed


def in_a_process(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode


def kill_at_change(number, store):
    """SIGKILL, just before this process's nth change to the store's entries."""
    changes = []

    def hook(event, arguments):
        if event in ("os.link", "os.remove", "os.rename") and str(store) in str(arguments[0]):
            changes.append(event)
            if len(changes) == number:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def limit_files(handler):
    """No file may grow past 20 kB. By default the kernel kills the writer, in mid-write."""
    sys.stdout = sys.stderr = None  # pytest's capture is a file too
    signal.signal(signal.SIGXFSZ, handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


@pytest.mark.parametrize(("change", "survivor"), [(2, OLD), (3, OLD), (4, NEW)])
def test_a_kill_between_the_steps_of_a_replacement(store, change, survivor):
    def replace():
        kill_at_change(change, store)
        host.upload(*NEW, consent="a name that sorts first")

    (host := Host()).upload(*OLD).raise_for_status()
    assert in_a_process(replace) == -signal.SIGKILL
    assert_python_has(*survivor)
    (host := Host()).assert_has(*survivor)
    host.ask("DELETE", f"{ROUTE}/anna").raise_for_status()
    assert not list(store.iterdir())


@pytest.mark.parametrize("gateway", [True, False])
def test_a_kill_in_mid_write_loses_the_old_voice_only_without_the_gateway(gateway):
    def replace():
        limit_files(signal.SIG_DFL)
        host.upload(*NEW)

    (host := Host(gateway)).upload(*OLD).raise_for_status()
    assert in_a_process(replace) == -signal.SIGXFSZ
    if gateway:
        assert_python_has(*OLD)
        Host().assert_has(*OLD)
    else:
        assert not Host().speech.uploaded_speakers


def test_a_kill_in_a_first_upload_leaves_the_others_and_no_half_voice():
    def add():
        limit_files(signal.SIG_DFL)
        host.upload(*NEW, name="Ben")

    (host := Host()).upload(*OLD).raise_for_status()
    assert in_a_process(add) == -signal.SIGXFSZ
    assert list(Host().speech.uploaded_speakers) == ["anna"]
    assert "ben" not in Voices(DEMO_FOLDER).names()


def test_a_full_disk_leaves_the_old_voice_in_service():
    def replace():
        limit_files(signal.SIG_IGN)
        assert "Failed to save" in host.upload(*NEW).text
        host.assert_has(*OLD)

    (host := Host()).upload(*OLD).raise_for_status()
    assert in_a_process(replace) == 0
    Host(gateway=False).assert_has(*OLD)


def test_open_webui_has_objects_and_everyone_else_strings():
    (host := Host()).upload(*OLD).raise_for_status()
    plain, theirs = (host.ask("GET", base + ROUTE).json() for base in ("", "/open-webui"))
    assert plain["voices"] == ["anna", "default"]
    assert {v["id"]: v["name"] for v in theirs["voices"]} == {"anna": "Anna", "default": "default"}
    assert theirs["uploaded_voices"] == plain["uploaded_voices"]


def test_the_key_covers_open_webuis_base_url():
    host, path = Host(key="secret"), f"/open-webui{ROUTE}"
    assert host.ask("GET", path).status_code == 401
    assert host.ask("GET", path, headers={"Authorization": "Bearer secret"}).status_code == 200
