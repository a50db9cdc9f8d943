"""The check of `serve --lora-dir DIR --max-loras 2`, which each engine's server must pass."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.loras import SETTINGS, write_lora
from tests.oracle import LOW, TEXT, assert_same_audio, far_from_rounding, loop_of
from tests.oracle import Oracle as Authors
from voxcpm2_talker import Engine

KINDS = "lm", "all", "some", "dit"
PATCHES = 4
SEED = 1


def assert_adapters_come_and_go(server, tiny, tmp_path):
    """Three adapters take turns in two slots, beside plain requests. Then one is replaced."""
    folders = {k: write_lora(tmp_path / k, tiny, SETTINGS[k], n) for n, k in enumerate(KINDS)}
    wanted = {kind: _authors_audio(tiny, folders.get(kind)) for kind in (None, *KINDS)}
    engine = Engine(tiny, device="cpu", loras=folders)
    with far_from_rounding(loop_of(engine).talker.model):  # timing picks the server's batches
        for kind in wanted:
            engine.speak(TEXT, lora=kind, ref_audio=LOW, seed=SEED, max_new_tokens=PATCHES)

    def speak(name):
        return server.stream(TEXT, model=name, ref_audio=LOW, seed=SEED, max_new_tokens=PATCHES)

    def speak_whole(name):
        return server.speak(TEXT, lora=name, ref_audio=LOW, seed=SEED, max_new_tokens=PATCHES)

    assert server.post(TEXT, model="anna").status_code == 404
    served = {None: None, "anna": "lm", "ben": "all", "cleo": "some"}
    for changes in (served, {"anna": "dit"}):
        for name in filter(None, changes):
            shutil.copytree(folders[changes[name]], server.lora_dir / name, dirs_exist_ok=True)
        served |= changes
        names = [*served] * 2
        with ThreadPoolExecutor(5) as pool:
            for name, audio in zip(names, pool.map(speak_whole, names), strict=True):
                assert_same_audio(audio, wanted[served[name]])
    assert_same_audio(speak("anna"), wanted["dit"])
    base, *cards = server.http.get("/v1/models").json()["data"]
    listed = [(card["id"], card["parent"]) for card in cards]
    assert listed == [(name, base["id"]) for name in ("anna", "ben", "cleo")]

    (server.lora_dir / "ben" / "lora_weights.safetensors").write_bytes(b"half a file")
    refusal = server.post(TEXT, lora="ben")
    assert refusal.status_code == 400 and "LoRA adapter 'ben' cannot be used" in refusal.text
    assert_same_audio(speak("cleo"), wanted["some"])


def _authors_audio(tiny, folder):
    authors = Authors.with_lora(tiny, folder) if folder else Authors(tiny)
    return authors.speak(SEED, max_len=PATCHES, reference_wav_path=str(LOW))
