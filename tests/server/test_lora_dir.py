"""`--lora-dir` in front of an engine that only records what it is asked."""

import asyncio
import gc
import os
import shutil
from collections import Counter
from types import SimpleNamespace

import httpx
import pytest
from fastapi.testclient import TestClient

from tests.loras import write_lora_alone
from tests.server.drivers import DRIVERS, VOICE, serving
from tests.server.host import CuedClient, app_on, synthesizer_on
from voxcpm2_talker import GenerationError, Request, RequestError
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER
from voxcpm2_talker.synthesis.loras import slots
from voxcpm2_talker.synthesis.session import SynthesisSession

SPEECH = "/v1/audio/speech"


class SlotClient(CuedClient):
    """Asserts that no generation runs without its adapter, and that none loses it."""

    def __init__(self, cues=()):
        super().__init__(cues)
        self.slots = {}
        self.loads = []
        self.users = Counter()
        self.failures = 0

    async def load_adapter(self, slot, name, folder):
        assert not self.users[self.slots.get(slot)] and (folder / "lora_config.json").exists()
        if self.failures:
            self.failures -= 1
            raise GenerationError("out of memory")
        self.slots[slot] = name
        self.loads.append(name.partition("@")[0])
        return True

    async def generate(self, prompt, request_id, deadline=None):
        assert prompt.lora in ("", "mine", *self.slots.values())
        self.users[prompt.lora] += 1
        try:
            async for chunk in super().generate(prompt, request_id, deadline):
                yield chunk
        finally:
            self.users[prompt.lora] -= 1


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    return [write_lora_alone(root / str(rank), DEMO_FOLDER, rank) for rank in (1, 2, 3)]


@pytest.fixture
def folder(originals, tmp_path):
    for name in "abc":
        shutil.copytree(originals[0], tmp_path / "loras" / name)
    return tmp_path / "loras"


def run(folder, engine, work, max_loras=2):
    async def main():
        synthesizer = synthesizer_on(engine, lora_dir=folder, max_loras=max_loras)
        async with asyncio.timeout(120):
            await work(lambda lora: SynthesisSession(synthesizer, Request("Hi", lora=lora), "live"))

    asyncio.run(main())


async def speak(session):
    return [event async for event in session.close()]


def test_the_least_recently_used_gives_way(folder):
    async def work(session):
        for name in ["a", "b", "a", "mine", "c", "a", "b"]:
            await speak(session(name))

    run(folder, engine := SlotClient(), work)
    assert engine.loads == ["a", "b", "c", "b"]


def test_one_that_is_in_use_stays_and_the_next_waits(folder, monkeypatch):
    monkeypatch.setattr(slots, "PATIENCE_SECONDS", 600)

    async def work(session):
        await anext(held := session("a").close())
        waiting = asyncio.create_task(speak(session("b")))
        await speak(session("a"))
        await asyncio.sleep(0.3)
        assert engine.loads == ["a"] and not waiting.done()
        await held.aclose()
        assert await waiting

    run(folder, engine := SlotClient({0: ["stalls"]}), work, max_loras=1)


def test_an_adapter_that_is_always_busy_makes_room_in_the_end(folder, monkeypatch):
    monkeypatch.setattr(slots, "PATIENCE_SECONDS", 0.05)

    async def work(session):
        async def keep_busy():
            while "b" not in engine.loads:
                await speak(session("a"))

        await anext(first := session("a").close())
        busy = [asyncio.create_task(keep_busy()) for _ in range(2)]
        await asyncio.sleep(0.05)
        busy.append(asyncio.create_task(keep_busy()))
        await asyncio.gather(speak(first), speak(session("b")), *busy)

    run(folder, engine := SlotClient({0: ["is slow"] * 10_000}), work, max_loras=1)
    assert engine.loads[:2] == ["a", "b"]


def test_a_running_request_keeps_its_version_through_replacement_and_eviction(folder, originals):
    async def work(session):
        running = session("a")
        running.flush()
        while not engine.asked or not running.is_idle:
            await anext(running)
        shutil.copytree(originals[1], folder / "a", dirs_exist_ok=True)
        await speak(session("a"))
        shutil.rmtree(folder / "a")
        running.push(" And more.")
        await speak(running)

    run(folder, engine := SlotClient(), work, max_loras=1)
    old, new, old_again = (prompt.lora for prompt in engine.asked)
    assert old == old_again != new and engine.loads == ["a"] * 3


def test_a_tagged_voice_gets_the_version_that_its_request_began_with(folder, originals):
    async def work(session):
        running = session("a")
        await running.prepare()
        shutil.copytree(originals[1], folder / "a", dirs_exist_ok=True)
        running.push(' <voice name="default">And more.</voice>')
        await speak(running)

    run(folder, engine := SlotClient(), work)
    assert len(engine.asked) == 2 and engine.loads == ["a"]


@pytest.fixture
def copies(monkeypatch):
    """Lists the files as they are copied, and runs any `after` hook that is left after each."""
    copy = shutil.copyfile
    seen = SimpleNamespace(files=[], after=[])

    def copy_and_note(source, target, **options):
        copied = copy(source, target, **options)
        if "voxcpm2-talker-lora-" in str(target):
            seen.files.append(copied)
            if seen.after:
                seen.after.pop()()
        return copied

    monkeypatch.setattr(shutil, "copyfile", copy_and_note)
    return seen


def test_files_that_are_saved_again_unchanged_or_are_broken_are_copied_once(folder, copies):
    (folder / "b" / "lora_weights.safetensors").write_bytes(b"half")

    async def work(session):
        await speak(session("a"))
        os.utime(folder / "a" / "lora_config.json", (0, 0))
        for _ in range(3):
            await speak(session("a"))
            gc.collect()
            with pytest.raises(RequestError, match="cannot read b/lora_weights"):
                await speak(session("b"))
        shutil.copytree(folder / "c", folder / "b", dirs_exist_ok=True)
        await speak(session("b"))

    run(folder, engine := SlotClient(), work)
    assert len(copies.files) == 2 * 4 and engine.loads == ["a", "b"]


def test_an_adapter_that_is_replaced_while_it_is_copied_is_served_whole(folder, originals, copies):
    copies.after.append(lambda: shutil.copytree(originals[1], folder / "a", dirs_exist_ok=True))
    shutil.copytree(originals[1], folder / "b", dirs_exist_ok=True)

    async def work(session):
        await speak(session("a"))
        await speak(session("b"))

    run(folder, engine := SlotClient(), work)
    assert len({prompt.lora.partition("@")[2] for prompt in engine.asked}) == 1


def test_a_server_that_stops_deletes_its_copies(folder, copies):
    with TestClient(app := app_on(SlotClient(), lora_dir=folder)) as http:
        http.post(SPEECH, json={"input": "Hi", "model": "a"})
        assert copies.files[0].exists()
        app.state.service.end_sessions("the server is shutting down")
        assert not copies.files[0].parent.exists()


def test_a_copy_is_deleted_once_nothing_uses_it(folder, copies):
    async def work(session):
        for name in "abc":
            await speak(session(name))
        while any(file.parent.exists() for file in copies.files[:4]):
            await asyncio.sleep(0.05)
            gc.collect()
        assert [file.exists() for file in copies.files[4:]] == [True, True]

    run(folder, SlotClient(), work, max_loras=1)


def test_a_load_that_fails_in_the_engine_is_tried_by_the_next_request(folder):
    async def work(session):
        engine.failures = 100
        with pytest.raises(GenerationError, match="out of memory"):
            await speak(session("a"))
        engine.failures = 0
        assert await speak(session("a"))

    run(folder, engine := SlotClient(), work, max_loras=1)


def test_a_bad_adapter_is_refused_by_its_cause_and_evicts_none(folder, originals, tmp_path):
    shutil.copytree(originals[2], folder / "wide")
    shutil.copytree(originals[0], tmp_path / "outside")
    (folder / "b" / "lora_weights.safetensors").write_bytes(b"half")
    (folder / "c" / "lora_config.json").unlink()
    causes = {"b": "cannot read b/lora_weights", "c": "c has no lora_config", "wide": "rank is 3"}
    causes |= dict.fromkeys(["../outside", str(tmp_path / "outside"), ".", "a/", "a@0"], "unknown")
    causes["\U00020000" * 64] = "unknown"  # more bytes than a file's name may have
    engine = SlotClient()
    with TestClient(app_on(engine, lora_dir=folder, max_loras=1, max_lora_rank=2)) as http:
        assert http.post(SPEECH, json={"input": "Hi", "model": "a"}).status_code == 200
        for name, cause in causes.items():
            answer = http.post(SPEECH, json={"input": "Hi", "extra_params": {"lora": name}})
            message = answer.json()["error"]["message"]
            assert answer.status_code == 400 and cause in message, message
            assert cause == "unknown" or str(tmp_path.parent) not in message
        assert http.post(SPEECH, json={"input": "Hi", "model": "../outside"}).status_code == 404
        both = {"input": "Hi", "model": "a", "extra_params": {"lora": "mine"}}
        assert "names another" in http.post(SPEECH, json=both).text
    assert engine.loads == ["a"]


def test_a_replaced_adapter_has_another_fingerprint(folder, originals):
    with TestClient(app_on(SlotClient(), lora_dir=folder)) as http:
        before = http.get("/v1/audio/fingerprint?lora=a").json()["fingerprint"]
        asked = {"json": {"input": "Hi", "model": "a"}}
        asked["headers"] = {"X-Expected-Fingerprint": before}
        assert http.post(SPEECH, **asked).status_code == 200
        shutil.copytree(originals[1], folder / "a", dirs_exist_ok=True)
        assert http.post(SPEECH, **asked).status_code == 412


def test_model_chooses_an_adapter_on_each_protocol_that_has_it(folder):
    raw = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 16_000}
    message = {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    with TestClient(app_on(engine := SlotClient(), lora_dir=folder)) as http:
        http.post(f"{SPEECH}/batch", json={"model": "a", "items": [{"input": "Hi"}]})
        cartesia = {"model_id": "b", "transcript": "Hi", "voice": VOICE, "output_format": raw}
        http.post("/tts/bytes", json=cartesia)
        with http.websocket_connect(f"{SPEECH}/stream") as socket:
            socket.send_json({"type": "session.config", "model": "c"})
            socket.send_json({"type": "input.text", "text": "Hi"})
            socket.send_json({"type": "input.done"})
            while "session.done" not in (socket.receive().get("text") or ""):
                pass
        with http.websocket_connect("/v1/realtime?model=mine") as socket:
            socket.send_json({"type": "response.create", "response": {"input": [message]}})
            while socket.receive_json()["type"] not in ("response.done", "error"):
                pass
    assert [prompt.lora.partition("@")[0] for prompt in engine.asked] == ["a", "b", "c", "mine"]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_saved_voice_brings_its_adapter_to_every_protocol(folder, driver):
    with serving(engine := SlotClient(), lora_dir=folder) as host:
        form = {"name": (None, VOICE), "consent": (None, "yes"), "lora": (None, "b")}
        url = f"{host.url}/v1/audio/voices"
        httpx.post(url, files=form, trust_env=False).raise_for_status()
        try:
            with driver(host) as client:
                client.say("Hi there.")
        finally:
            httpx.delete(f"{url}/{VOICE}", trust_env=False)
    assert [(p.lora[:2], len(p.reference)) for p in engine.asked] == [("b@", 0)]
