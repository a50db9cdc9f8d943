"""The plugin's parts that a server on a CPU does not reach."""

from functools import reduce
from types import SimpleNamespace as Bag

import pytest

from tests.host import Host
from voxcpm2_talker.omni import plugin
from voxcpm2_talker.step import Span

pytest.importorskip("vllm_omni")


def good_config():
    return Bag(
        parallel_config=Bag(worker_cls="voxcpm2_talker.omni.worker.TalkerWorker", world_size=1),
        scheduler_config=Bag(async_scheduling=False),
        cache_config=Bag(cache_dtype="auto"),
        model_config=Bag(quantization=None, use_v2_model_runner=False),
        lora_config=None,
        speculative_config=None,
    )


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("parallel_config.worker_cls", "builtins.object", "base_config: .*deploy.yaml"),
        ("parallel_config.world_size", 2, "one device"),
        ("scheduler_config.async_scheduling", True, "async_scheduling: false"),
        ("model_config.use_v2_model_runner", True, "model_runner: v2"),
        ("model_config.quantization", "fp8", "--quantization"),
    ],
)
def test_a_setting_that_would_harm_audio_is_refused(setting, value, remedy):
    from voxcpm2_talker.omni.settings import check_settings

    config = good_config()
    check_settings(config)
    *path, name = setting.split(".")
    setattr(reduce(getattr, path, config), name, value)
    with pytest.raises(ValueError, match=remedy):
        check_settings(config)


@pytest.mark.parametrize("found", [None, "vllm.platforms.cuda.CudaPlatform"])
def test_our_platforms_stand_down_where_another_answers(monkeypatch, found):
    monkeypatch.setattr("vllm.platforms.builtin_platform_plugins", {"cuda": lambda: found})
    assert [bool(plugin.vllm_platform()), bool(plugin.omni_platform())] == [not found] * 2


@pytest.mark.parametrize(
    ("flags", "key", "is_closed"),
    [
        ([], "", False),
        ([], "k", True),
        (["--api_key=k"], "", True),
        (["--config", "c.yaml"], "", True),
        (["--api-key", "k", "--middleware", plugin.GATEWAY], "", False),
    ],
)
def test_a_route_that_asks_for_no_key_is_closed_where_nothing_else_asks(
    monkeypatch, flags, key, is_closed
):
    monkeypatch.setenv("VLLM_API_KEY", key)
    assert ("/tokenize" in plugin.closed_routes(flags)) == is_closed


def test_a_request_that_bypassed_the_adapter_fails_alone(model, prompt):
    from voxcpm2_talker.omni.wire import NOT_SPEECH, engine_prompt, run_step

    good = prompt()
    step = Bag(
        finished_req_ids=set(),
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
