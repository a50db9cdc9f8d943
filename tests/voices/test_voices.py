"""Voices by name, with no server."""

import asyncio
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import get_args

import numpy as np
import pytest
import soundfile
import torch
from openai.types.audio import speech_create_params
from safetensors.numpy import save_file

from tests.host import Host
from tests.oracle import HIGH, LOW, assert_same_audio
from voxcpm2_talker import GenerationError, Request, RequestError, TalkerError
from voxcpm2_talker.audio.clips import EncodedClip, read_at_own_rate
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.inputs.request import mode_of
from voxcpm2_talker.voices import Voices
from voxcpm2_talker.voices.design import ATTEMPTS, MAX_PATCHES, SCRIPT
from voxcpm2_talker.voices.mapped import VARIABLE, read_mapped

RATE = 48_000
PATCH = 7_680
OPENAI_NAMES = get_args(get_args(speech_create_params.Voice)[1])


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path / "store"))
    monkeypatch.setenv(VARIABLE, "")
    return tmp_path / "store"


def tone(patches=30, level=0.25):
    """Returns a square wave, which 16 bits hold exactly, and whose level identifies it."""
    return np.resize(np.float32([level, -level]), patches * PATCH), RATE


class Speaker:
    def __init__(self, *generations):
        self.generations = list(generations)
        self.asked = []

    def __call__(self, request):
        self.asked.append(request)
        return self.generations.pop(0)


def apply(voices, request, speak):
    return asyncio.run(voices.apply(request, partial(asyncio.to_thread, speak)))


def clip_of(voices, speak=None, name="alloy", **options):
    """Returns the length in patches, and the level, of the voice's clip."""
    request = apply(voices, Request("Hi", voice=name, **options), speak or Speaker())
    assert request.voice is None
    samples, _ = read_at_own_rate(request.ref_audio)
    return len(samples) / PATCH, samples.max()


def test_every_name_of_the_openai_sdk_has_a_description_and_seeds_of_its_own(tiny):
    voices, speak = Voices(tiny), Speaker(*[tone()] * len(OPENAI_NAMES))
    assert {"marin", "cedar"} < set(OPENAI_NAMES)
    assert voices.names() == sorted(["default", *OPENAI_NAMES])
    for name in OPENAI_NAMES:
        clip_of(voices, speak, name)
    assert len({request.instructions for request in speak.asked}) == len(OPENAI_NAMES)
    assert len({request.seed for request in speak.asked} - {None}) == len(OPENAI_NAMES)


def test_a_design_owes_nothing_to_the_request_that_came_first(tiny):
    first = {"lora": "a", "seed": 5, "instructions": "shout", "cfg_value": 9}
    clip_of(Voices(tiny), speak := Speaker(tone()), **first)
    (asked,) = speak.asked
    assert (asked.text, asked.lora, asked.cfg_value) == (SCRIPT.strip(), None, 2)
    assert asked.seed != 5 and "shout" not in asked.instructions


def test_a_design_is_kept_for_its_weights_wherever_they_lie(tiny, endless, tmp_path):
    assert clip_of(Voices(tiny), Speaker(tone())) == (30, 0.25)
    assert clip_of(Voices(shutil.copytree(tiny, tmp_path / "moved")), name="ALLOY") == (30, 0.25)
    assert clip_of(Voices(DEMO_FOLDER)) != (30, 0.25)
    assert clip_of(Voices(endless), Speaker(tone(level=0.5))) == (30, 0.5)


def test_callers_that_arrive_together_design_a_voice_once(tiny):
    async def crowd():
        request = Request("Hi", voice="alloy")
        return await asyncio.gather(*(voices.apply(request, speak) for _ in range(8)))

    voices, speak = Voices(tiny), partial(asyncio.to_thread, Speaker(tone()))
    assert len({request.ref_audio for request in asyncio.run(crowd())}) == 1
    assert clip_of(voices) == (30, 0.25)


def test_hosts_that_design_at_once_agree_on_one_clip(tiny):
    together = threading.Barrier(4, timeout=60)

    def host(number):
        def speak(_):
            together.wait()
            return tone(level=number / 8)

        return clip_of(Voices(tiny), speak)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(host, range(1, 5))) == {clip_of(Voices(tiny))}


@pytest.mark.parametrize(
    "bad",
    [tone(MAX_PATCHES), tone(4), tone(level=0), tone(level=np.nan), tone(0)],
    ids=["capped", "short", "silent", "nan", "empty"],
)
def test_a_bad_generation_is_made_again_with_another_seed(tiny, bad):
    clip_of(Voices(tiny), speak := Speaker(bad, tone(MAX_PATCHES - 1, 0.5)))
    assert speak.asked[0].seed != speak.asked[1].seed
    assert clip_of(Voices(tiny)) == (MAX_PATCHES - 1, 0.5)


def test_with_no_good_generation_a_cut_one_serves_and_is_not_saved(tiny, store, caplog):
    voices = Voices(tiny)
    assert clip_of(voices, Speaker(tone(4), tone(MAX_PATCHES, 0.5), tone(5))) == (31.25, 0.5)
    assert clip_of(voices) == (31.25, 0.5)
    assert "fallback" in caplog.text and not list(store.rglob("*.wav"))


def test_silence_is_an_error_and_the_next_request_tries_again(tiny):
    voices = Voices(tiny)
    with pytest.raises(GenerationError, match="'alloy' cannot be designed"):
        clip_of(voices, Speaker(*[tone(level=0)] * ATTEMPTS))
    assert clip_of(voices, Speaker(tone())) == (30, 0.25)


def test_a_store_that_cannot_be_written(tiny, store, caplog):
    store.write_text("a file, which stops root too")
    voices = Voices(tiny)
    assert clip_of(voices, Speaker(tone())) == clip_of(voices) == (30, 0.25)
    assert "cannot be saved" in caplog.text


def test_a_damaged_design_is_replaced(tiny, store):
    clip_of(Voices(tiny), Speaker(tone()))
    next(store.rglob("alloy.wav")).write_bytes(b"RIFF")
    assert clip_of(Voices(tiny), Speaker(tone(level=0.5))) == clip_of(Voices(tiny)) == (30, 0.5)


def test_a_design_in_the_released_format_opens(tiny, store):
    """The folder's name is the format too: a change to it would redesign everyone's voices."""
    model = shutil.copytree(tiny, store.with_name("model"))
    tensors = {"b": np.ones(3, np.uint8), "a": np.arange(5000).astype(np.uint8)}
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    (folder := store / "designed" / "4b7087f4c8a1879d").mkdir(parents=True)
    soundfile.write(folder / "alloy.wav", *tone(level=0.5))
    assert clip_of(Voices(model)) == (30, 0.5)


@pytest.mark.parametrize(
    ("options", "mode", "transcript"),
    [
        ({}, "reference", SCRIPT),
        ({"instructions": "whisper"}, "reference", SCRIPT),
        ({"mode": "ref_continuation"}, "ref_continuation", SCRIPT),
        ({"ref_text": "Other words."}, "continuation", "Other words."),
    ],
)
def test_how_a_designed_clip_is_used(tiny, options, mode, transcript):
    request = apply(Voices(tiny), Request("Hi", voice="sage", **options), Speaker(tone()))
    assert (mode_of(request), request.ref_text) == (mode, transcript)
    assert request.instructions == options.get("instructions")


def test_the_models_own_generations_design_a_voice_that_it_can_speak_in(tiny, engine):
    def speak(request):
        return engine.speak(request).audio, engine.sample_rate

    request = Request("Hi", voice="nova", seed=0, max_new_tokens=4)
    first, second = (speak(apply(Voices(tiny), request, speak))[0] for _ in range(2))
    assert np.array_equal(first, second)
    assert not np.allclose(first, engine.speak("Hi", seed=0, max_new_tokens=4).audio)


@pytest.mark.parametrize("mode", ["reference", "continuation", "ref_continuation"])
def test_a_clip_that_the_authors_encoded_speaks_as_its_samples_do(tiny, prompt, oracle, clip, mode):
    model = load_checkpoint(tiny, torch.device("cpu"), None)
    with torch.inference_mode():
        sides = [oracle.model._encode_wav(str(clip), padding_mode=s) for s in ("right", "left")]
    encoded = EncodedClip(*(side.numpy() for side in sides))
    options = {"ref_text": "In the clip. ", "mode": mode}
    prompts = {
        "got": prompt(ref_audio=encoded, **options),
        "want": prompt(ref_audio=clip, **options),
    }
    jobs = Host.eager(model).add(**prompts).run(limit=7).jobs
    assert_same_audio(jobs["got"].audio, jobs["want"].audio)


def test_the_demo_uses_its_two_clips():
    def clip(name):
        return apply(Voices(DEMO_FOLDER), Request("Hi", voice=name), Speaker()).ref_audio

    assert (clip("nova"), clip("onyx")) == (HIGH, LOW)
    assert {clip(name) for name in OPENAI_NAMES} == {HIGH, LOW}


def test_a_clip_in_the_request_comes_first_and_designs_nothing(tiny):
    request = apply(Voices(tiny), Request("Hi", voice="alloy", ref_audio=LOW), Speaker())
    assert request == Request("Hi", ref_audio=LOW)


@pytest.mark.parametrize("name", [None, "", "Default"])
def test_the_default_voice_is_no_clip(tiny, name):
    assert apply(Voices(tiny), Request("Hi", voice=name), Speaker()) == Request("Hi")


@pytest.mark.parametrize("name", ["nobody", "../designed/alloy", str(LOW)])
def test_an_unknown_name_is_refused_with_the_known_ones(tiny, name):
    with pytest.raises(RequestError, match=r"unknown voice .*known: alloy, ash"):
        clip_of(Voices(tiny), name=name)


@pytest.fixture
def anna(tmp_path):
    soundfile.write(path := tmp_path / "anna.v2.flac", *tone(level=0.5))
    return path


def test_a_mapped_name_comes_before_a_built_in_one_and_outlives_its_file(tiny, anna):
    voices = Voices(tiny, {"Alloy": anna, "Anna": anna})
    anna.unlink()
    assert clip_of(voices) == clip_of(voices, name="anna") == (30, 0.5)
    assert "anna" in voices.names()


@pytest.mark.parametrize(
    ("saved", "transcript"),
    [
        ("Café,\nplease.\n".encode(), "Café, please."),
        ("Café,\r\nplease.\r\n".encode("utf-8-sig"), "Café, please."),
        (b" \n", None),
        (b"no full stop\n", "no full stop "),
        ("你好\n".encode(), "你好"),
    ],
)
def test_a_transcript_beside_a_mapped_clip(tiny, anna, saved, transcript):
    anna.with_name("anna.v2.txt").write_bytes(saved)
    voices = Voices(tiny, {"anna": anna})
    request = apply(voices, Request("Hi", voice="anna"), Speaker())
    assert request.ref_text == transcript
    assert mode_of(request) == ("continuation" if transcript else "reference")
    styled = apply(voices, Request("Hi", voice="anna", instructions="calm"), Speaker())
    assert mode_of(styled) == "reference"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_transcript_in_another_encoding_is_refused(anna, encoding):
    anna.with_suffix(".txt").write_bytes("Café, please.".encode(encoding))
    with pytest.raises(TalkerError, match=r"anna\.v2\.txt cannot be read as UTF-8"):
        read_mapped({"anna": anna})


@pytest.mark.parametrize(
    ("clips", "cause"),
    [
        ({"default": LOW}, "cannot be named"),
        ({" ": LOW}, "cannot be named"),
        ({"a\nb": LOW}, "cannot be named"),
        ({"anna": LOW, "Anna": HIGH}, "given twice"),
        ({"anna": LOW.with_name("none.wav")}, "'anna'.*its clip cannot be read"),
        ({"anna": LOW.with_name("words.txt")}, "'anna'.*its clip cannot be decoded"),
    ],
)
def test_a_bad_mapping_is_refused_before_the_server_starts(clips, cause):
    with pytest.raises(TalkerError, match=cause):
        read_mapped(clips)


def test_a_malformed_variable_is_named(tiny, monkeypatch):
    monkeypatch.setenv(VARIABLE, "anna=anna.wav")
    with pytest.raises(TalkerError, match=f"{VARIABLE} must be JSON"):
        Voices(tiny)


def test_importing_voices_loads_nothing_heavy():
    code = "import sys, voxcpm2_talker.voices; print({'torch', 'vllm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
