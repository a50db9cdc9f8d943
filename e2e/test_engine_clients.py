"""The contract of `EngineClient`, on both engines."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import numpy as np
import pytest

from tests.oracle import CASES, TEXT, assert_same_audio, cases, loop_of
from voxcpm2_talker import Engine, GenerationError, Request
from voxcpm2_talker.api.base import internals_of
from voxcpm2_talker.backends.vllm_omni.config.model_view import typed_view
from voxcpm2_talker.environment import SETTINGS_VARIABLE
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.scheduling.deadline import Deadline


@pytest.fixture(scope="module")
def run():
    with asyncio.Runner() as runner:
        yield lambda work: runner.run(asyncio.wait_for(work, 600))


@pytest.fixture(scope="module", params=["embedded", "vllm-omni"])
def served(request, vllm_omni, tiny, run):
    """A client, and a count of the requests that its engine holds."""
    if request.param == "embedded":
        engine = Engine(tiny, device="cpu")
        yield internals_of(engine).synthesizer.client, lambda: len(loop_of(engine)._handles)
        return
    from vllm_omni.entrypoints.async_omni import AsyncOmni

    from voxcpm2_talker.backends.vllm_omni.frontend.client import OmniClient

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        patch.setenv(SETTINGS_VARIABLE, "{}")
        omni = AsyncOmni(model=str(typed_view(tiny)))
    yield OmniClient(omni, 48_000), lambda: len(omni.request_states)
    omni.shutdown()


@pytest.fixture(scope="module")
def build(tiny):
    builder = PromptBuilder(tiny, 4096)
    return lambda **options: builder.build(Request(TEXT, seed=1, **options))


async def chunks_of(client, prompt):
    return [chunk async for chunk in client.generate(prompt, "the-same-id")]


def audio_of(chunks):
    return np.concatenate([chunk.audio for chunk in chunks])


@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_authors_audio_and_then_a_reason(served, run, build, oracle, clip, case):
    ours, theirs = cases(clip)[case]
    *rest, last = chunks = run(chunks_of(served[0], build(**ours)))
    assert_same_audio(audio_of(chunks), oracle.speak(1, **theirs))
    assert last.finish_reason in ("stop", "length") and not any(c.finish_reason for c in rest)


def test_a_cap_ends_it_as_length(served, run, build):
    chunks = run(chunks_of(served[0], build(max_new_tokens=2)))
    assert (len(audio_of(chunks)), chunks[-1].finish_reason) == (2 * 7680, "length")


def test_a_listener_who_lags_loses_nothing(served, run, build):
    async def lagging():
        chunks = []
        async for chunk in client.generate(build(), "lagging"):
            if not chunks:
                await chunks_of(client, build())  # by then, this one has been made to its end
            chunks.append(chunk)
        return chunks

    client, _ = served
    assert_same_audio(audio_of(run(lagging())), audio_of(run(chunks_of(client, build()))))


def test_a_bad_prompt_fails_alone_and_names_its_cause(served, run, build):
    async def both():
        bad = replace(build(), inference_timesteps=0)
        work = chunks_of(client, bad), chunks_of(client, build(max_new_tokens=2))
        return await asyncio.gather(*work, return_exceptions=True)

    client, _ = served
    error, chunks = run(both())
    assert isinstance(error, GenerationError) and "inference_timesteps" in str(error)
    assert len(audio_of(chunks)) == 2 * 7680 and run(client.is_healthy())


def test_closing_it_aborts(served, run, build):
    async def leave():
        async with aclosing(client.generate(build(inference_timesteps=100), "left")) as chunks:
            await anext(chunks)
            assert held() == 1
        await chunks_of(client, build(max_new_tokens=1))

    client, held = served
    run(leave())
    assert held() == 0


def test_a_deadline_reaches_the_engine_and_changes_no_sample(served, run, build):
    """Without it, the last to come would wait for a batch slot."""

    async def beside_a_full_batch():
        slow = replace(build(max_new_tokens=8), inference_timesteps=100)
        others = [asyncio.create_task(chunks_of(client, slow)) for _ in range(33)]
        while held() < len(others):
            await asyncio.sleep(0.01)
        made = client.generate(short, "live", Deadline("a stream", 0, 0.0, 60.0))
        chunks, have_ended = [chunk async for chunk in made], [task.done() for task in others]
        for task in others:
            task.cancel()
        await asyncio.wait(others)
        return chunks, have_ended

    (client, held), short = served, build(max_new_tokens=1)
    chunks, have_ended = run(beside_a_full_batch())
    assert not any(have_ended)
    assert_same_audio(audio_of(chunks), audio_of(run(chunks_of(client, short))))
