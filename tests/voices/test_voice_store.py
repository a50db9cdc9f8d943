"""The voice routes and their store, beside vllm-omni's own, which shares its files."""

import asyncio
import gc
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi import FastAPI

from tests.oracle import HIGH, LOW
from tests.server.host import app_on
from tests.sounds import written
from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.audio.clips import read_at_own_rate
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER
from voxcpm2_talker.inputs.request import mode_of
from voxcpm2_talker.voices import Voices

pytestmark = pytest.mark.usefixtures("vllm_omni")

ROUTE = "/v1/audio/voices"
OLD = (LOW, "The old one.")
NEW = (HIGH, "The new one.")
FORMAT_1 = Path(__file__).with_name("store_format_1")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path))
    return tmp_path


class Host:
    """A server's voice routes, ours or vllm-omni's, from start-up on."""

    def __init__(self, is_ours=True, key=None):
        if is_ours:
            self.app = app_on(api_keys=[key] if key else [])
            return
        from vllm_omni.entrypoints.openai.api_server import router

        self.app = FastAPI()
        self.app.include_router(router)
        self.app.state.openai_serving_speech, self.app.state.api_server_count = stock_server(), 1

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

    def listed(self):
        return {voice["name"].lower(): voice for voice in self.ask("GET").json()["uploaded_voices"]}

    def assert_has(self, clip, text):
        assert self.listed()["anna"]["ref_text"] == text
        assert_python_has(clip, text)
        assert np.array_equal(stock_server()._load_uploaded_audio("anna")[0], samples_of(clip))


def stock_server():
    from vllm_omni.entrypoints.openai.serving_speech import OmniOpenAIServingSpeech

    return OmniOpenAIServingSpeech.for_diffusion(None, "model")


def applied(name, mapped=None):
    return asyncio.run(Voices(DEMO_FOLDER, mapped).apply(Request("Hi", voice=name), None))


def samples_of(clip):
    return read_at_own_rate(clip)[0]


def assert_python_has(clip, text, name="anna", mapped=None):
    request = applied(name, mapped)
    assert (request.ref_text, mode_of(request)) == (text, "continuation")
    assert np.array_equal(samples_of(request.ref_audio), samples_of(clip))


def test_python_opens_what_vllm_omni_alone_wrote():
    stereo = written(np.random.default_rng(0).uniform(-1, 1, (50_000, 2)), 44_100)
    Host(is_ours=False).upload(stereo, "Café 声", name="Émile 声").raise_for_status()
    assert "émile 声" in Voices(DEMO_FOLDER).names()
    assert_python_has(stereo, "Café 声", "ÉMILE 声")


def test_a_saved_voice_comes_before_a_built_in_and_a_mapped_one_until_it_is_deleted():
    (host := Host()).upload(*OLD, name="Alloy").raise_for_status()
    assert_python_has(*OLD, "alloy")
    assert_python_has(*OLD, "alloy", {"alloy": HIGH})
    host.ask("DELETE", f"{ROUTE}/alloy").raise_for_status()
    assert applied("alloy").ref_audio == HIGH


def test_other_files_in_the_store_do_no_harm(store):
    (host := Host(is_ours=False)).upload(*OLD).raise_for_status()
    host.ask("POST", data={"name": "numbers", "consent": "y", "speaker_embedding": "[1]"})
    (store / "cut.safetensors").write_bytes(next(store.glob("Anna*")).read_bytes()[:-1])
    (store / "folder.safetensors").mkdir()
    assert_python_has(*OLD)
    with pytest.raises(RequestError, match="'numbers' has no clip"):
        assert_python_has(*OLD, "numbers")


def test_our_answers_are_those_of_vllm_omnis_routes(store):
    def answers(host):
        saved = host.upload(*OLD).json()
        listed = host.listed()["anna"]
        deleted = [host.ask("DELETE", f"{ROUTE}/Anna").json() for _ in range(2)]
        assert saved["voice"].pop("created_at") == listed.pop("created_at") > 0
        return saved, listed, deleted

    saved, listed, (deleted, missing) = answers(Host())
    assert saved.pop("recording") and saved.pop("remarks") == []
    for ours in (saved, deleted):
        for openais in ("id", "object", "type", "name", "created_at", "deleted"):
            ours.pop(openais, None)
    assert (saved, listed, [deleted, missing]) == answers(Host(is_ours=False))


def test_a_store_that_3f9d35d_wrote_opens_whole(store):
    """The store holds a plain upload, one in stereo, and a killed replacement's backup."""
    shutil.copytree(FORMAT_1, store, dirs_exist_ok=True)
    ramp = np.arange(8000) % 256 / 512
    for _ in ("before a server has started", "after"):
        for name, level in (("anna", 1), ("émile 声", 0.75), ("backup", 0.5)):
            assert_python_has((ramp * level, 8000), f"Said by {name}.", name)
        assert Host().listed().keys() == {"anna", "émile 声", "backup"}
    assert not list(store.glob("*.spare"))


@pytest.mark.parametrize(
    ("variable", "value", "name"),
    [
        ("SPEAKER_MAX_UPLOADED", "1", "Ben"),
        ("VLLM_OMNI_SPEAKER_REGISTRATION_POLICY", "immutable", "Anna"),
    ],
)
def test_vllm_omnis_limits_on_uploads_hold(monkeypatch, variable, value, name):
    monkeypatch.setenv(variable, value)
    (host := Host()).upload(*OLD).raise_for_status()
    refused = host.upload(*NEW, name=name)
    assert refused.status_code == 400 and variable in refused.text
    host.assert_has(*OLD)


def test_a_replaced_voice_leaves_one_file_and_a_deleted_one_none(store):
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
    assert len(list(store.iterdir())) == len(host.listed()) <= 1


def in_a_process(work):
    gc.collect()  # the child would otherwise wait, in freeing an encoder, for threads that it lacks
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode


def kill_at_change(number, store):
    """Sends SIGKILL just before this process's nth change to the store's entries."""
    changes = []

    def hook(event, arguments):
        if event in ("os.link", "os.remove", "os.rename") and str(store) in str(arguments[0]):
            changes.append(event)
            if len(changes) == number:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def limit_files(handler):
    """Limits files to 20 kB. By default the kernel kills the writer, in mid-write."""
    sys.stdout = sys.stderr = None  # pytest's capture is a file too
    signal.signal(signal.SIGXFSZ, handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


@pytest.mark.parametrize(("change", "survivor"), [(1, OLD), (2, NEW)])
def test_a_kill_between_the_steps_of_a_replacement(store, change, survivor):
    def replace():
        kill_at_change(change, store)
        Host().upload(*NEW, consent="a name that sorts first")

    Host().upload(*OLD).raise_for_status()
    assert in_a_process(replace) == -signal.SIGKILL
    assert_python_has(*survivor)
    (host := Host()).assert_has(*survivor)
    host.ask("DELETE", f"{ROUTE}/anna").raise_for_status()
    assert not list(store.iterdir())


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_kill_in_mid_write_loses_the_old_voice_only_on_vllm_omnis_own_route(is_ours):
    def replace():
        limit_files(signal.SIG_DFL)
        Host(is_ours).upload(*NEW)

    Host(is_ours).upload(*OLD).raise_for_status()
    assert in_a_process(replace) == -signal.SIGXFSZ
    if is_ours:
        assert_python_has(*OLD)
        Host().assert_has(*OLD)
    else:
        assert not Host().listed()


def test_a_kill_in_a_first_upload_leaves_the_others_and_no_half_voice(store):
    def add():
        limit_files(signal.SIG_DFL)
        Host().upload(*NEW, name="Ben")

    Host().upload(*OLD).raise_for_status()
    assert in_a_process(add) == -signal.SIGXFSZ
    assert list(Host().listed()) == ["anna"]
    assert "ben" not in Voices(DEMO_FOLDER).names()
    Host().ask("DELETE", f"{ROUTE}/anna").raise_for_status()
    assert [path.suffix for path in store.iterdir()] == [".partial"], "it may be in mid-write"
    assert Host().ask("DELETE", f"{ROUTE}/Ben").status_code == 404
    assert not list(store.iterdir())


def test_a_full_disk_leaves_the_old_voice_in_service():
    def replace():
        limit_files(signal.SIG_IGN)
        host = Host()
        assert "Failed to save" in host.upload(*NEW).text
        host.assert_has(*OLD)

    Host().upload(*OLD).raise_for_status()
    assert in_a_process(replace) == 0
    Host(is_ours=False).assert_has(*OLD)


def test_open_webui_has_objects_and_everyone_else_strings():
    (host := Host()).upload(*OLD).raise_for_status()
    plain, theirs = (host.ask("GET", base + ROUTE).json() for base in ("", "/open-webui"))
    assert {"anna", "default"} < set(plain["voices"])
    spelled = {name: name for name in plain["voices"]} | {"anna": "Anna"}
    assert {voice["id"]: voice["name"] for voice in theirs["voices"]} == spelled
    assert theirs["uploaded_voices"] == plain["uploaded_voices"]


def test_the_key_covers_open_webuis_base_url():
    host, path = Host(key="secret"), f"/open-webui{ROUTE}"
    assert host.ask("GET", path).status_code == 401
    assert host.ask("GET", path, headers={"Authorization": "Bearer secret"}).status_code == 200
