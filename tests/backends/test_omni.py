"""The plugin's parts that a server on a CPU does not reach."""

import json
import os
import re
import subprocess
import sys
from functools import reduce
from subprocess import PIPE, Popen
from types import SimpleNamespace as Bag

import pytest

from tests.host import Host
from tests.sounds import speech
from voxcpm2_talker.backends.vllm_omni import compat, plugin
from voxcpm2_talker.step.plan import Span

pytestmark = pytest.mark.usefixtures("vllm_omni")


def good_config():
    return Bag(
        parallel_config=Bag(
            worker_cls="voxcpm2_talker.backends.vllm_omni.engine.worker.TalkerWorker", world_size=1
        ),
        scheduler_config=Bag(async_scheduling=False),
        cache_config=Bag(cache_dtype="auto"),
        model_config=Bag(quantization=None, use_v2_model_runner=False, hf_config=Bag()),
        lora_config=None,
        speculative_config=None,
        weight_transfer_config=None,
    )


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("parallel_config.worker_cls", "builtins.object", "base_config: .*deploy.yaml"),
        ("parallel_config.world_size", 2, "one device"),
        ("scheduler_config.async_scheduling", True, "async_scheduling: false"),
        ("model_config.use_v2_model_runner", True, "model_runner: v2"),
        ("model_config.quantization", "fp8", "--quantization"),
        ("model_config.hf_config.voxcpm2_runtime_config", {"startup_lora_path": "x"}, "--lora"),
        ("weight_transfer_config", Bag(), "--weight-transfer-config"),
        ("scheduler_config.max_num_active_seqs", 4, "with --max-num-seqs"),
        ("scheduler_config.long_prefill_token_threshold_adaptive", True, "-adaptive"),
        ("aux_output_config", Bag(enabled=True), "--aux-output-config"),
    ],
)
def test_a_setting_that_would_harm_audio_is_refused(setting, value, remedy):
    from voxcpm2_talker.backends.vllm_omni.config.unsupported import check_settings

    config = good_config()
    check_settings(config)
    *path, name = setting.split(".")
    setattr(reduce(getattr, path, config), name, value)
    with pytest.raises(ValueError, match=remedy):
        check_settings(config)


@pytest.mark.parametrize("found", [None, "vllm.platforms.cuda.CudaPlatform"])
def test_our_platforms_stand_down_where_another_answers(monkeypatch, found):
    monkeypatch.setattr("vllm.platforms.builtin_platform_plugins", {"cuda": lambda: found})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [bool(plugin.vllm_platform()), bool(plugin.omni_platform())] == [not found] * 2


@pytest.mark.parametrize(("visible", "is_ours"), [("", True), ("-1", True), ("0", False)])
def test_with_every_gpu_hidden_ours_answers_though_nvml_finds_one(monkeypatch, visible, is_ours):
    monkeypatch.setattr("vllm.platforms.builtin_platform_plugins", {"cuda": lambda: "CudaPlatform"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [bool(plugin.vllm_platform()), bool(plugin.omni_platform())] == [is_ours] * 2


@pytest.mark.parametrize(
    ("omni", "vllm", "why"),
    [
        ("0.30.0", "0.30.1+cu130", None),
        ("0.32.0rc1", "0.32.0", None),
        ("0.32.1", "0.32.0", None),
        ("0.30.0", "0.32.0", "vllm is 0.32.0, and vllm-omni 0.30.0 needs 0.30"),
        ("0.32.0rc1", "0.30.0", "vllm is 0.30.0, and vllm-omni 0.32.0rc1 needs 0.32"),
    ],
)
def test_both_packages_must_be_of_one_series(monkeypatch, omni, vllm, why):
    monkeypatch.setattr(compat, "version", {"vllm-omni": omni, "vllm": vllm}.get)
    assert compat.misfit() == why


@pytest.mark.parametrize("found", ["0.31.0rc1", "0.33.0", "0.3.1", "0.300.0"])
def test_beside_another_version_the_plugin_stands_down_with_one_line(found):
    program = f"""
import sys
from voxcpm2_talker.backends.vllm_omni import compat, plugin
compat.version = lambda name: {found!r}
sys.modules["vllm"] = sys.modules["vllm_omni"] = None
print(plugin.register(), plugin.vllm_platform(), plugin.omni_platform())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.stdout == "None None None\n"
    assert f"vllm-omni is {found}, and this talker needs 0.30 or 0.32" in line


def test_a_request_that_bypassed_the_adapter_fails_alone(model, prompt):
    from voxcpm2_talker.backends.vllm_omni.engine.wire import NOT_SPEECH, engine_prompt, run_step

    good = prompt()
    step = Bag(
        finished_req_ids=set(),
        evaluations=None,
        scheduled_new_reqs=[
            Bag(req_id="chat", additional_information=None),
            Bag(req_id="speech", **engine_prompt(good)),
        ],
        spans={
            "chat": Span(range(2), [9], generates=True),
            "speech": Span(range(len(good)), [1, 2, 3, 4], generates=True),
        },
    )
    output = run_step(Host.eager(model).talker, step)
    assert output.results["chat"].error == NOT_SPEECH
    assert output.sampled_token_ids[output.req_id_to_index["chat"]] == [1]
    assert len(output.multimodal_outputs[output.req_id_to_index["speech"]]["model_outputs"]) == 7680


IDS = {"text_token_ids": [[5, 6, 7]]}


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ({"text_token_ids": [[]]}, "text_token_ids must"),
        ({"text_token_ids": [5, 6, 7]}, "text_token_ids must"),
        ({"text_token_ids": [[5, -1, 7]]}, "text_token_ids must"),
        ({"text_token_ids": [[5, 6, 10**8]]}, "vocabulary"),
        ({"text_token_ids": [[5, 6]]}, "has 4 tokens.* take 3"),
        (IDS | {"reference_audio": "clip.wav"}, "samples, rate"),
        (IDS | {"reference_audio": [[[float("nan")] * 99, 16_000]]}, "NaN"),
        (IDS | {"reference_audio": [[b"odd", 16_000]]}, "samples, rate"),
        (IDS | {"reference_audio": [[[0.1], 0]]}, "rate|Hz"),
        (IDS | {"reference_audio": [], "prompt_audio": []}, "takes one of"),
        (IDS | {"prompt_text": ["Words."]}, "needs ref_audio"),
        (IDS | {"voice_profile": {"mode": "reference"}}, "voice_profile"),
        (IDS | {"cfg_value": "high"}, "cfg_value"),
        (IDS | {"lora": "absent"}, "unknown lora"),
        (IDS | {"lora": ["a"]}, "lora must be a string"),
    ],
)
def test_a_bad_offline_prompt_is_a_failure_that_names_the_cause(model, tiny, payload, cause):
    from voxcpm2_talker.backends.vllm_omni.engine.offline import OfflinePrompts
    from voxcpm2_talker.backends.vllm_omni.engine.wire import run_step

    request = Bag(req_id="bad", additional_information=payload, prompt_token_ids=[1] * 4)
    request.sampling_params = Bag(seed=0, max_tokens=4)
    spans = {"bad": Span(range(4), [1], generates=True)}
    step = Bag(finished_req_ids=set(), scheduled_new_reqs=[request], spans=spans, evaluations=None)
    talker = Host.eager(model).talker
    assert re.search(cause, run_step(talker, step, OfflinePrompts(tiny, 64)).results["bad"].error)
    assert talker.stats.failures["bad_prompt"] == 1


def test_an_offline_clip_may_be_float32_bytes(tiny):
    from voxcpm2_talker.backends.vllm_omni.engine.offline import OfflinePrompts

    samples = speech(16_000, 1).astype("float32")
    prompts = OfflinePrompts(tiny, 64)
    as_bytes, as_list = (
        prompts.build(IDS | {"reference_audio": [[clip, 16_000]]}, 13, Bag(seed=0, max_tokens=4))
        for clip in (samples.tobytes(), samples.tolist())
    )
    assert as_bytes.reference_hash and as_bytes.reference_hash == as_list.reference_hash


def test_only_offline_prompts_are_prepared_and_no_two_share_a_prefix(prompt):
    from voxcpm2_talker.backends.vllm_omni.engine.offline import prepare
    from voxcpm2_talker.backends.vllm_omni.engine.wire import engine_prompt

    assert prepare(ours := engine_prompt(prompt()), []) is ours
    stock = {"prompt_token_ids": [1] * 4, "additional_information": IDS, "cache_salt": "mine"}
    assert prepare(stock, [])["cache_salt"] != prepare(stock, [])["cache_salt"]


def test_a_dead_engine_keeps_its_counts_and_loses_its_gauges(tmp_path, monkeypatch):
    from voxcpm2_talker.backends.vllm_omni.engine.reports import Reports
    from voxcpm2_talker.server import metrics

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    report = dict.fromkeys([*metrics.GAUGES, *metrics.COUNTERS], 3)
    report |= {name: {"stop": 1} for name in metrics.LABELLED}
    collector = metrics.EngineCollector(Reports().read)

    def scrape():
        found = {family.name: family.samples[0].value for family in collector.collect()}
        return [found[f"voxcpm2_{name}"] for name in ("local_replicas", "live_states", "replays")]

    waits = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with Popen(waits, stdin=PIPE) as first, Popen(waits, stdin=PIPE) as second:
        for engine in (first, second):
            (folder := tmp_path / f"voxcpm2-talker-{engine.pid}-x").mkdir()
            (folder / "report").write_text(json.dumps(report))
        assert scrape() == [2, 6, 6]
        first.kill()
        os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)  # it stays a zombie
        assert scrape() == [1, 3, 6]
        first.wait()
        assert scrape() == [1, 3, 6]
