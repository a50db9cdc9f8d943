"""Requests with LoRA adapters: against the authors' package, among others, and in graphs."""

import math
from dataclasses import replace
from functools import cache

import pytest
import torch

from tests.fake_cuda import FakeGpu, Watch, stage_of
from tests.host import SHAPE, Host
from tests.loras import SETTINGS, write_lora
from tests.oracle import LOW, TEXT, Oracle, assert_same_audio, cases, decibels
from tests.recorder import Recorder
from tests.simulation.sharing_host import SharingHost
from voxcpm2_talker.cli.bench.source import FULL_SIZE
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.cuda_graphs.stages import run_stage
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.checkpoint import load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.step.plan import cache_salt, fingerprint

CPU = torch.device("cpu")
NAMES = [None, *SETTINGS]
SHORT = replace(SHAPE, max_length=128)


@pytest.fixture(scope="module")
def folders(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("loras")
    return {
        name: write_lora(root / name, tiny, settings, seed)
        for seed, (name, settings) in enumerate(SETTINGS.items())
    }


@pytest.fixture(scope="module")
def authors(tiny, oracle, folders):
    return cache(lambda name: Oracle.with_lora(tiny, folders[name]) if name else oracle)


@pytest.fixture(scope="module")
def load(tiny, folders):
    return lambda dtype=None, quantization=None: load_checkpoint(
        tiny, CPU, dtype, quantization, loras=folders
    )


@pytest.fixture(scope="module")
def model(load):
    return load()


@pytest.fixture(scope="module")
def prompt(tiny):
    builder = PromptBuilder(tiny, SHAPE.max_length, SETTINGS)

    def build(lora, text=TEXT, patches=4, seed=1, **options):
        return builder.build(Request(text, lora=lora, max_new_tokens=patches, seed=seed, **options))

    return build


def alone(model, prompt):
    return Host.eager(model).add(a=prompt).run().jobs["a"].audio


@pytest.mark.parametrize("case", ["plain", "both", "few steps"])
@pytest.mark.parametrize("name", SETTINGS)
def test_each_adapter_matches_the_authors(model, prompt, authors, clip, name, case):
    ours, theirs = cases(clip)[case]
    audio = alone(model, prompt(name, **ours))
    assert_same_audio(audio, authors(name).speak(1, max_len=4, **theirs))
    assert decibels(audio, alone(model, prompt(None, **ours))) < 30, "the adapter should matter"


def test_an_adapter_of_the_stop_head_ends_the_generation_where_the_authors_do(
    tiny, prompt, tmp_path
):
    settings = {"enable_proj": True, "target_proj_modules": ["stop_head"]}
    folder = write_lora(tmp_path, tiny, settings, seed=1)
    model = load_checkpoint(tiny, CPU, None, loras={"proj": folder})
    adapted, plain = (alone(model, prompt(name, patches=30)) for name in ("proj", None))
    assert_same_audio(adapted, Oracle.with_lora(tiny, folder).speak(1, max_len=30))
    assert len(adapted) != len(plain)


@pytest.mark.parametrize("how", ["eager", "kernels", "replayed"])
def test_a_staggered_mix_with_clips_chunks_and_preemption(
    load, prompt, authors, clip, how, request
):
    talker = request.getfixturevalue("recorded") if how == "replayed" else Talker(load(), SHORT, 6)
    if how == "kernels":
        talker.start()
        assert talker.kernels and not any(talker.kernels.values())
    modes = ["both", "plain", "continuation", "few steps", "reference", "both"]
    host, wanted = Host(talker), {}
    for name, mode in zip(NAMES, modes, strict=True):
        ours, theirs = cases(clip)[mode]
        wanted[str(name)] = authors(name).speak(1, max_len=8, **theirs)
        host.add(**{str(name): prompt(name, patches=8, **ours)}).step(limit=19)
    preempted = [req_id for req_id in host.live if host.jobs[req_id].chunks][-2:]
    for req_id in preempted:
        host.preempt(req_id)
    host.run(limit=13)
    for req_id, audio in wanted.items():
        assert_same_audio(host.jobs[req_id].audio, audio)
    assert len(preempted) == 2 and talker.stats.mixed_steps
    assert (talker.runner.eager_steps == 0) == (how == "replayed")


def test_packed_linears_are_adapted_too(load, model, prompt, monkeypatch):
    monkeypatch.setattr("voxcpm2_talker.model.packing.libraries.SMALL_WEIGHT", 0)
    packed = load()
    assert packed.base_lm.layers[0].self_attn.qkv_proj.packed
    assert_same_audio(alone(packed, prompt("all")), alone(model, prompt("all")))


@pytest.mark.parametrize(("dtype", "quantization"), [(torch.bfloat16, None), (None, "int8")])
def test_coarser_arithmetic_keeps_the_adapter(load, model, prompt, dtype, quantization):
    """Generation is chaotic there, so only first patches are compared, each with all adapters'."""
    prompts = {str(name): prompt(name, patches=1) for name in NAMES}
    coarse = Host.eager(load(dtype, quantization)).add(**prompts).run().jobs
    exact = Host.eager(model).add(**prompts).run().jobs
    for name, job in coarse.items():
        agreement = {other: decibels(job.audio, exact[other].audio) for other in exact}
        own = agreement.pop(name)
        print(f"{name}: {own:.0f} dB, and {max(agreement.values()):.0f} dB with any other")
        assert own > max(agreement.values()) + 6


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_row_without_an_adapter_gets_the_very_same_samples(tiny, load, prompt, dtype):
    plain = Host.eager(load_checkpoint(tiny, CPU, dtype))
    plain.add(a=prompt(None), b=prompt(None, seed=2)).run()
    mixed = Host.eager(load(dtype)).add(a=prompt(None), b=prompt("all", seed=2)).run()
    assert torch.equal(mixed.jobs["a"].audio, plain.jobs["a"].audio)


def test_an_adapter_that_overflows_ends_only_its_own_requests(load, model, prompt):
    spoilt = load()
    number = spoilt.adapters.number_of("all")
    for factors in spoilt.adapters.factors_of(number):
        factors.down.fill_(math.inf)
    prompts = {str(name): prompt(name, ref_audio=LOW) for name in NAMES}
    jobs = Host.eager(spoilt).add(**prompts).run().jobs
    assert "non-finite" in jobs.pop("all").end.error
    for req_id, job in jobs.items():
        assert_same_audio(job.audio, alone(model, prompts[req_id]))


def test_an_unknown_adapter_is_refused_by_the_builder_and_by_the_talker(tiny, model, prompt):
    for name in ("other", "", "LM"):
        with pytest.raises(RequestError, match=f"unknown lora '{name}': choose from all, dit, lm"):
            prompt(name)
    with pytest.raises(RequestError, match="unknown lora 'lm': none is loaded"):
        PromptBuilder(tiny, 512).build(Request("Hi", lora="lm"))
    host = Host.eager(model).add(a=prompt("lm"), b=replace(prompt("lm"), lora="other")).run()
    assert "no LoRA adapter named 'other'" in host.jobs["b"].end.error
    host.assert_equal_to_solo("a")


def test_a_clips_blocks_are_shared_within_an_adapter_only(model, prompt):
    host, reused = SharingHost(Talker(model, SHAPE, 4)), []
    for index, name in enumerate([None, "lm", "proj", "lm", None]):
        host.add(**{f"r{index}": prompt(name, ref_audio=LOW)}).run()
        reused.append(host.talker.stats.reused_positions)
    assert reused == [0, 0, 0, 16, 32]
    assert host.talker.clip_encoder.voices.misses == 1
    host.assert_equal_to_solo()


def test_the_ledger_refuses_blocks_that_another_adapter_wrote(model, prompt, monkeypatch):
    salt = "tests.simulation.sharing_host.cache_salt"
    monkeypatch.setattr(salt, lambda prompt: fingerprint(prompt.reference))
    host = SharingHost(Talker(model, SHAPE, 4)).add(a=prompt("lm", ref_audio=LOW)).run()
    host.add(b=prompt("all", ref_audio=LOW), c=prompt(None, ref_audio=LOW)).run()
    assert all("do not hold its earlier" in host.jobs[req_id].end.error for req_id in "bc")


def test_each_adapter_and_clip_has_its_own_salt(prompt):
    prompts = [prompt(name, ref_audio=clip) for name in NAMES for clip in (None, LOW)]
    assert len({cache_salt(each) for each in prompts}) == len(prompts)


@pytest.fixture(scope="module")
def recorded(model):
    talker = Talker(model, SHORT, 6)
    talker.capture(Recorder())
    assert not talker.runner.graphs.rejected and not talker.prefiller.graphs.rejected
    return talker


def launches_of(talker, monkeypatch):
    stages = []
    for graphs in (talker.runner.graphs, talker.prefiller.graphs):
        launch = graphs.launch
        monkeypatch.setattr(graphs, "launch", lambda s, run=launch: stages.append(s) or run(s))
    return stages


def test_one_graph_serves_every_mix_and_keeps_nothing_of_the_last(recorded, prompt, monkeypatch):
    stages = launches_of(recorded, monkeypatch)
    for names in (NAMES[:5], NAMES[:0:-1], ["all", None, None, None, None]):
        prompts = {f"r{i}": prompt(name, "Hi", 2, seed=i) for i, name in enumerate(names)}
        for runner in (recorded.runner, recorded.prefiller):
            runner.graphs.buffers.lora.fill_(10**9)
        replayed = Host(recorded).add(**prompts).run()
        assert recorded.runner.graphs.buffers.lora[5] == 0, "the padding row has no adapter"
        eager = Host.padded(recorded).add(**prompts).run()
        assert all(torch.equal(replayed.jobs[i].audio, eager.jobs[i].audio) for i in prompts)
    assert set(map(str, stages)) == {
        "text[rows=16, blocks=32, lora]",
        "whole[rows=6, blocks=32, lora]",
    }


def test_a_batch_without_adapters_replays_the_plain_graphs(recorded, prompt, monkeypatch):
    stages = launches_of(recorded, monkeypatch)
    Host(recorded).add(a=prompt(None, "Hi")).run()
    assert set(stages) == {stage_of("text", 16, 32), stage_of("whole", 1, 32)}
    assert recorded.runner.eager_steps == 0


def test_a_graph_that_loses_one_adapter_is_caught_at_start_up(model, prompt):
    talker = Talker(model, SHORT, 1)
    last = len(model.adapters)

    for runner in (talker.runner, talker.prefiller):

        def losing(eager, numbers=runner.graphs.buffers.lora):
            def replay():
                actual = numbers.clone()
                numbers.masked_fill_(numbers == last, 0)
                eager()
                numbers.copy_(actual)

            return replay

        runner.capture(losing)
        assert runner.graphs.rejected and all(s.adapted for s in runner.graphs.rejected)
        assert not any(stage.adapted for stage in runner.graphs.replays)
    Host(talker).add(a=prompt("all", "Hi")).run().assert_equal_to_solo()


def test_a_model_without_adapters_has_no_buffer_table_or_graph_for_them(tiny):
    talker = Talker(load_checkpoint(tiny, CPU, None), SHORT, 1)
    talker.capture(lambda eager: eager)
    for runner in (talker.runner, talker.prefiller):
        assert runner.graphs.buffers.lora is None
        assert not any(stage.adapted for stage in runner.graphs.replays)
    flow = talker.model.feat_decoder
    assert len(flow.time_embeddings) == len(flow.times) and not talker.model.adapters.stacks


@pytest.fixture(scope="module")
def full_size():
    config, shape = read_config(FULL_SIZE), CacheShape(512, 16, 4096)
    return [FakeGpu(config, shape, 8, kernels=True, ranks=ranks) for ranks in ([], [8, 32, 64])]


def launches(gpu, stage):
    with gpu.mode, torch.no_grad(), Watch() as watch:
        run_stage(stage, gpu.model, gpu.cache, gpu.prefill if stage.name == "text" else gpu.decode)
    return watch.launches


@pytest.mark.parametrize(("name", "linears"), [("whole", 2 * (36 + 9 * 12) + 1), ("text", 2 * 36)])
def test_launches_on_a_gpu_at_full_size(full_size, name, linears):
    """Adapters add three launches a linear and two masks, however many. docs/lora.md says so."""
    stage = stage_of(name, 8, 256)
    without, with_three = full_size
    plain = launches(without, stage)
    assert launches(with_three, stage) == plain
    adapted = launches(with_three, replace(stage, adapted=True))
    assert adapted.total() == plain.total() + 3 * linears + 2


def test_memory_at_full_size(full_size):
    """docs/lora.md quotes both figures."""
    model = full_size[1].model
    held = sum(stack.down.nbytes + stack.up.nbytes for stack in model.adapters.stacks.values())
    assert round(held * 32 / (8 + 32 + 64) / 2**20) == 50
    assert round(model.feat_decoder.time_embeddings.nbytes / 2**20) == 39
