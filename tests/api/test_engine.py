"""The Python API."""

import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest
import soundfile

import voxcpm2_talker
from tests.oracle import LOW, assert_same_audio, loop_of
from voxcpm2_talker import Engine, GenerationError, Request, RequestError, TalkerError
from voxcpm2_talker.api import bridge
from voxcpm2_talker.backends.embedded.scheduler import PREFILL_BUDGET, Scheduler
from voxcpm2_talker.inputs.request import Options
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.step.plan import StepResult


@pytest.fixture
def small(endless):
    return Engine(endless, device="cpu", max_batch_size=2)


def pass_on_closings():
    """A stream that is closed tells its session, on another thread, and does not wait."""
    bridge.run(asyncio.sleep(0.01))


def before_each_step(engine, hook):
    talker = loop_of(engine).talker
    step = talker.step

    def hooked(plan):
        hook(talker, plan)
        return step(plan)

    talker.step = hooked


def settle(engine):
    pass_on_closings()
    while loop_of(engine)._thread.submit(lambda: loop_of(engine)._stepping).result(timeout=60):
        pass


def test_the_public_names():
    assert all(getattr(voxcpm2_talker, name) for name in voxcpm2_talker.__all__)
    assert set(Options.__annotations__) == {field.name for field in fields(Request)} - {"text"}


def test_no_seed_gives_a_fresh_speech_that_its_seed_repeats(small):
    first, second = (small.speak("Hi", max_new_tokens=2) for _ in range(2))
    assert not np.array_equal(first.audio, second.audio)
    assert np.array_equal(small.speak("Hi", max_new_tokens=2, seed=first.seed).audio, first.audio)


def test_a_stream_ends_with_its_reason(small):
    chunks = list(small.stream("Hi", max_new_tokens=4))
    assert [chunk.finish_reason for chunk in chunks] == [None, None, None, "length"]
    assert {(chunk.seconds, chunk.sample_rate) for chunk in chunks} == {(0.16, 48_000)}


def test_a_stream_refuses_a_bad_request_before_it_is_read(small):
    with pytest.raises(RequestError, match="empty"):
        small.stream(" ")


def test_more_texts_than_fit_a_batch_keep_their_order(small):
    texts = ["One", "Two two", "word " * 150, "Four", "Five"]
    options = {"seed": 1, "max_new_tokens": 3, "segment_chars": 0}
    for text, speech in zip(texts, small.speak_many(texts, **options), strict=True):
        assert_same_audio(speech.audio, small.speak(text, **options).audio)


def test_speak_many_names_a_bad_text(small):
    with pytest.raises(RequestError, match=r"texts\[1\]: the input text is empty"):
        small.speak_many(["Fine", ""])
    with pytest.raises(RequestError, match="use speak"):
        small.speak_many("One text")
    assert small.speak_many([]) == []


def test_a_failed_speech_costs_only_itself(small):
    def lose_state(talker, plan):
        for req_id in plan.spans:
            if (state := talker.registry.get(req_id)) and state.prompt.seed == 13:
                talker.registry.release([req_id])

    before_each_step(small, lose_state)
    bad, good = small.speak_many([Request("A", seed=13), Request("B", seed=1)], max_new_tokens=3)
    assert (bad.finish_reason, bad.seconds) == ("error", 0.16)
    assert "residual_inputs" in bad.error
    assert_same_audio(good.audio, small.speak("B", seed=1, max_new_tokens=3).audio)
    with pytest.raises(GenerationError, match="residual_inputs"):
        small.speak("A", seed=13)
    with pytest.raises(GenerationError, match="residual_inputs"):
        list(small.stream("A", seed=13))


def test_a_lost_device_is_an_error_for_every_caller_and_never_a_hang(small):
    def lose_device(talker, plan):
        raise RuntimeError("illegal memory access")

    before_each_step(small, lose_device)
    for _ in range(2):
        with pytest.raises(GenerationError, match="has stopped: illegal memory access"):
            small.speak("Hi")


def test_it_speaks_on_a_thread_whose_event_loop_is_running(small):
    async def as_in_a_notebook():
        return small.speak("Hi", max_new_tokens=2), *small.stream("Hi", max_new_tokens=1)

    assert [speech.seconds for speech in asyncio.run(as_in_a_notebook())] == [0.32, 0.16]


def test_threads_share_batches(small):
    sizes = []
    before_each_step(small, lambda talker, plan: sizes.append(len(plan.spans)))
    with ThreadPoolExecutor(4) as pool:
        speeches = list(pool.map(lambda seed: small.speak("Hi", seed=seed), range(4)))
    assert max(sizes) == 2
    for seed, speech in enumerate(speeches):
        assert_same_audio(speech.audio, small.speak("Hi", seed=seed).audio)


def test_a_dropped_stream_ends_its_request(small):
    dropped, steps = threading.Event(), []

    def hold_after_the_first(talker, plan):
        assert not steps or dropped.wait(60)
        steps.append(plan)

    before_each_step(small, hold_after_the_first)
    stream = small.stream("A text with a cap of well over a hundred patches")
    next(stream)
    del stream
    gc.collect()
    pass_on_closings()
    dropped.set()
    settle(small)
    assert len(steps) <= 3
    assert len(loop_of(small).talker.registry) == 0


def test_the_scheduler_splits_long_prompts_and_waits_for_blocks(prompt):
    scheduler = Scheduler(CacheShape(num_blocks=50, block_size=16, max_length=512), 8)
    for req_id in "abc":
        scheduler.add(req_id, prompt("x" * 350))
    first = scheduler.plan()
    assert list(first.new) == ["a", "b"], "c has no blocks yet"
    assert [span.generates for span in first.spans.values()] == [True, False]
    assert sum(len(span.positions) for span in first.spans.values()) == PREFILL_BUDGET + 8
    scheduler.update({"a": StepResult.failure("gone"), "b": StepResult()})
    second = scheduler.plan()
    assert (second.finished_req_ids, list(second.new)) == ({"a"}, ["c"])
    assert second.spans["b"].positions == range(first.spans["b"].positions.stop, 352)


@pytest.mark.parametrize("ending", ["wav", "FLAC", "mp3", "ogg"])
def test_save(small, tmp_path, ending):
    speech = small.speak("Hi", max_new_tokens=8, ref_audio=LOW)
    speech.save(tmp_path / f"out.{ending}")
    info = soundfile.info(tmp_path / f"out.{ending}")
    assert (info.format, info.samplerate, info.frames) == (ending.upper(), 48_000, 8 * 7680)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "tpu"}, "device must be"),
        ({"device": "cuda:99"}, "not available"),
        ({"dtype": "int8"}, "dtype must be"),
        ({"max_batch_size": 0}, "at least 1"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(TalkerError, match=cause):
        Engine("demo", **options)


def test_it_speaks_with_only_torch_and_transformers_and_exits_with_a_stream_open():
    program = """
import sys
for name in ("vllm", "vllm_omni", "voxcpm", "librosa", "soundfile", "soxr", "av", "sentencex"):
    sys.modules[name] = None
import numpy as np
from voxcpm2_talker import Engine
stream = Engine("demo").stream("one two", ref_audio=(np.zeros(8000), 16000))
print(next(stream).seconds)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, b"0.16\n"), done.stderr
    assert b"Traceback" not in done.stderr


def test_a_caller_keeps_no_idle_helper_threads():
    """They would make OpenMP put the engine's own to sleep after every operator."""
    program = """
import os, threading, torch
from voxcpm2_talker import Engine
engine = Engine("demo", device="cpu")
torch.set_num_threads(2)
engine.speak("one", max_new_tokens=1)
def threads():
    return len(os.listdir("/proc/self/task")) - threading.active_count()
before = threads()
torch.ones(1 << 20).sum()
computing = threads()
engine.speak("one", max_new_tokens=1)
print(computing - before, threads() - before, torch.get_num_threads())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=300)
    assert done.stdout == b"1 0 2\n", done.stderr


def test_speed_and_sample_rate_hold_for_every_call_and_for_the_words(small):
    options = {"seed": 1, "max_new_tokens": 8}
    plain = small.speak("Hi there", **options)
    options |= {"speed": 2, "sample_rate": 8000}
    fast = small.speak("Hi there", **options)
    assert fast.sample_rate == 8000 and fast.seconds == pytest.approx(plain.seconds / 2, abs=0.05)
    assert [word.end for word in fast.words] == [word.end / 2 for word in plain.words]
    chunks = list(small.stream("Hi there", **options))
    assert np.array_equal(np.concatenate([chunk.audio for chunk in chunks]), fast.audio)
    assert np.array_equal(small.speak_many(["Hi there"], **options)[0].audio, fast.audio)
