"""LoRA adapters over HTTP, against the authors' package."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import soundfile

from tests.oracle import HIGH, TEXT, Oracle, assert_same_audio, far_from_rounding, loop_of
from voxcpm2_talker import Engine

PATCHES = 6


@pytest.fixture(scope="module")
def authors(tiny, oracle, loras):
    return {None: oracle} | {name: Oracle.with_lora(tiny, path) for name, path in loras.items()}


def options(lora, seed):
    return {"seed": seed, "max_new_tokens": PATCHES, "extra_params": {"lora": lora}}


def test_each_adapter_buffered_and_streamed(server, authors):
    for name, oracle in authors.items():
        want = oracle.speak(1, max_len=PATCHES)
        assert_same_audio(server.speak(TEXT, **options(name, 1)), want)
        assert_same_audio(server.stream(TEXT, **options(name, 1)), want)


def test_adapters_share_a_batch(server, tiny, loras, authors):
    names = [*authors] * 3
    engine = Engine(tiny, device="cpu", loras=loras)
    with far_from_rounding(loop_of(engine).talker.model):  # timing picks the server's batches
        for seed, name in enumerate(names):
            engine.speak(TEXT, lora=name, seed=seed, max_new_tokens=PATCHES, ref_audio=HIGH)

    def speak(seed, name):
        return server.speak(TEXT, ref_audio=HIGH, **options(name, seed))

    with server.watch() as steps, ThreadPoolExecutor(len(names)) as pool:
        generations = list(pool.map(speak, range(len(names)), names))
    assert max(step["decode"] for step in steps) >= 2
    for seed, (name, generation) in enumerate(zip(names, generations, strict=True)):
        want = authors[name].speak(seed, max_len=PATCHES, reference_wav_path=str(HIGH))
        assert_same_audio(generation, want)


def test_a_clips_blocks_are_reused_within_an_adapter_only(server, authors, clip, tmp_path):
    samples, rate = soundfile.read(clip)
    soundfile.write(unheard := tmp_path / "clip.wav", 0.7 * samples, rate)
    reused = []
    for name in ("lm", "all", None, "all"):
        with server.counting() as gained:
            generation = server.speak(TEXT, ref_audio=unheard, **options(name, 1))
        want = authors[name].speak(1, max_len=PATCHES, reference_wav_path=str(unheard))
        assert_same_audio(generation, want)
        reused.append(gained["reused_positions_total"])
    assert reused == [0, 0, 0, 16]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("lora", "cause"),
    [("other", "unknown lora 'other': choose from all, lm"), (["lm"], "lora must be a string")],
)
def test_a_wrong_name_is_a_400(server, lora, cause, stream):
    response = server.post(TEXT, stream=stream, response_format="pcm", **options(lora, 1))
    assert response.status_code == 400 and cause in response.json()["error"]["message"]
