"""What `serve` hands to vLLM, and what it refuses before vLLM starts."""

import json
import os
import sys
from types import SimpleNamespace as Bag

import pytest

from tests.loras import SETTINGS, write_lora
from tests.oracle import LOW
from tests.stock import stock_deploy_file
from voxcpm2_talker.backends.vllm_omni.config.deploy_file import PACKAGED
from voxcpm2_talker.cli import main
from voxcpm2_talker.cli.flags import parse_arguments
from voxcpm2_talker.cli.serve import serve
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER
from voxcpm2_talker.server.config import load_settings


@pytest.fixture
def launch(vllm_omni, monkeypatch):
    """Runs `serve` up to vLLM's own `main`, and gives the arguments that it would get."""
    monkeypatch.setattr("vllm_omni.entrypoints.cli.main.main", lambda: None)
    monkeypatch.setattr(sys, "argv", ["voxcpm2-talker"])
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "OMP" not in k})

    def run(*flags, gpus=0, replicas=None):
        monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
        flags += ("--replicas", replicas) if replicas else ()
        serve(parse_arguments(["serve", "demo", "--uds", "no-greeting", *map(str, flags)]))
        return sys.argv

    return run


def overrides(**stage):
    return "--stage-overrides", json.dumps({"0": stage})


def test_the_orchestrator_waits_for_events_unless_the_operator_objects(launch):
    name = "VLLM_OMNI_EVENT_DRIVEN_ORCH"
    del os.environ[name]
    launch()
    assert os.environ[name] == "1"
    os.environ[name] = "0"
    launch()
    assert os.environ[name] == "0"


@pytest.mark.parametrize(
    ("flags", "is_quiet"),
    [([], True), (["--log-level=DEBUG"], False), (["--logging-config.formatter", "json"], False)],
)
def test_the_log_is_quiet_unless_a_flag_configures_it(launch, flags, is_quiet):
    launch(*flags)
    assert ("VLLM_LOGGING_CONFIG_PATH" in os.environ) == is_quiet


def test_a_users_flags_reach_vllm_and_replace_our_defaults(launch):
    start = ["--omni", "--host", "127.0.0.1", "--port", "8000"]
    start += ["--middleware", "voxcpm2_talker.gateway.Gateway", "--disable-uvicorn-access-log"]
    ours = ["--served-model-name", "demo", "--dtype", "float32"]
    theirs = ["--served_model_name", "a", "b", "--dtype", "bfloat16", "--max-model-len", "-1"]
    theirs += ["-tp", "1", "--enforce-eager", "--seed=3"]
    assert launch("--omni")[3:] == [*start, *ours, "--uds", "no-greeting"]
    assert launch(*theirs)[3:] == [*start, "--uds", "no-greeting", *theirs]


def test_vllms_processes_get_the_settings_with_whole_paths(launch, monkeypatch, tmp_path):
    def vllm_main():
        monkeypatch.chdir("/")
        seen.append(load_settings())

    seen = []
    lora = write_lora(tmp_path / "lora", DEMO_FOLDER, SETTINGS["dit"]).resolve()
    (tmp_path / "latest").symlink_to(lora)
    (tmp_path / "anna.wav").symlink_to(LOW)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vllm_omni.entrypoints.cli.main.main", vllm_main)
    os.environ["VOXCPM2_TALKER_LORAS"] = json.dumps({"kept": "lora", "声": "replaced"})
    launch("--lora", "声=latest", "--voice", "anna=anna.wav", "--preset", "fast")
    (settings,) = seen
    assert settings.loras == {"kept": lora, "声": lora}
    assert (settings.voices, settings.preset) == ({"anna": tmp_path / "anna.wav"}, "fast")
    assert load_settings().preset == "exact"


def test_what_vllm_refuses_is_one_line(vllm_omni, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["voxcpm2-talker"])
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert main(["serve", "demo", "--uds=no-greeting", "--omni-heartbeat-timeout=0"]) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("voxcpm2-talker: --omni-heartbeat-timeout must be")


def test_replicas_join_the_users_own_overrides(launch):
    *_, flag, value = launch(*overrides(max_num_seqs=4, devices="1,3"), gpus=4, replicas=2)
    assert flag == "--stage-overrides"
    assert json.loads(value) == {"0": {"max_num_seqs": 4, "devices": "1,3", "num_replicas": 2}}
    assert "OMP_NUM_THREADS" not in os.environ


def test_replicas_do_not_replace_the_overrides_of_a_config_file(launch, tmp_path):
    (path := tmp_path / "flags.yaml").write_text("stage-overrides: {'0': {max_num_seqs: 4}}\n")
    with pytest.raises(TalkerError, match="as one flag"):
        launch("--config", path, replicas=2)


def test_a_head_counts_its_replicas_by_another_flag(launch):
    arguments = " ".join(launch("-oma", "127.0.0.1", replicas=2))
    assert "--stage-id 0" in arguments and arguments.endswith("--omni-dp-size-local 2")


@pytest.mark.parametrize(
    ("flags", "gpus", "replicas", "message"),
    [
        ((), 1, 2, "needs 2 visible GPUs, and this process sees 1"),
        (overrides(devices="0,2"), 2, 2, "needs 3 visible GPUs"),
        (overrides(devices="0,1,2"), 4, 2, "as many numbers"),
        (overrides(num_replicas=3), 4, 2, "contradicts num_replicas"),
        (("--omni-dp-size-local=3",), 4, 2, "contradicts --omni-dp-size-local"),
        (("--stage-overrides", "{"), 0, 2, "not valid JSON"),
        (("--stage_overrides", '{"0": 2}'), 0, 2, "must look like"),
        (("--stage-overrides.0.max_num_seqs=4",), 0, 2, "as one flag"),
        (("-tp", 2), 2, None, "--tensor-parallel-size is not supported"),
        (("--kv-cache-dtype=fp8",), 0, None, "--kv-cache-dtype is not supported"),
        (("--enable_lora",), 0, None, "use --lora"),
        (("-q", "awq"), 0, None, "int8 or int4"),
        (("--lora", "a=/absent"), 0, None, "LoRA adapter 'a'"),
        (("--voice", "a=/absent.wav"), 0, None, "voice 'a'"),
        (("--device-ids", 1), 2, None, "--device-ids is not supported: use --replicas"),
        (("--data_parallel_size=2",), 2, None, "--data-parallel-size is not supported"),
        (("-dp", 2), 2, None, "use --replicas"),
        (("--forced-aligner", "x"), 0, None, "works without it"),
        (("--metrics-port", 1), 0, None, "for a --headless worker"),
        (("--deploy-config", "/absent.yaml"), 0, None, "cannot read the deploy file"),
    ],
)
def test_what_cannot_work_is_refused(launch, flags, gpus, replicas, message):
    with pytest.raises(TalkerError, match=message):
        launch(*flags, gpus=gpus, replicas=replicas)


def test_replicas_on_a_cpu_divide_its_threads_and_must_fit_its_memory(launch, monkeypatch):
    monkeypatch.setattr("voxcpm2_talker.backends.vllm_omni.launch.replicas.thread_count", lambda: 7)
    monkeypatch.setattr("psutil.virtual_memory", lambda: Bag(total=2 << 30))
    launch(replicas=2)
    assert os.environ["OMP_NUM_THREADS"] == "3"
    with pytest.raises(TalkerError, match=r"this machine has 2\.0 GiB"):
        launch(replicas=4)


def test_a_worker_whose_engines_end_by_themselves_fails(launch):
    with pytest.raises(TalkerError, match="engines are dead"):
        launch("--headless")


@pytest.mark.parametrize("by_name", [False, True])
def test_the_stock_deploy_file_is_refused_with_the_lines_to_change(launch, tmp_path, by_name):
    stock = stock_deploy_file()
    name = stock.name if by_name else stock
    with pytest.raises(TalkerError) as refusal:
        launch("--deploy-config", name)
    lines = stock.read_text().splitlines()
    number = [line.strip() for line in lines].index("async_scheduling: true") + 1
    assert f"add the line `base_config: {PACKAGED}`" in str(refusal.value)
    assert f"remove line {number}, `async_scheduling: true`" in str(refusal.value)

    lines[number - 1] = ""
    (mended := tmp_path / "mended.yaml").write_text("\n".join([f"base_config: {PACKAGED}", *lines]))
    assert str(mended) in launch("--deploy-config", mended)


def test_a_file_that_builds_on_the_stock_one_is_refused(launch, tmp_path):
    (path := tmp_path / "mine.yaml").write_text(f"base_config: {stock_deploy_file()}\n")
    with pytest.raises(TalkerError, match="change its base_config line"):
        launch("--deploy-config", path)
