"""Starts the real server on loopback, and talks to it as a client does."""

import base64
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import soundfile
from prometheus_client.parser import text_string_to_metric_families

from voxcpm2_talker.environment import SETTINGS_VARIABLE

BIN = Path(sys.executable).parent
ROUTE = "/v1/audio/speech"
EXTRA_PARAMS = "mode", "cfg_value", "inference_timesteps", "solver", "cfg_interval", "lora"
EXTRA_PARAMS += "segment_chars", "normalize"
LIVE_STREAMS = "VOXCPM2_TALKER_MAX_LIVE_STREAMS"
KEY = "a-key-for-tests"
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}
LOOPBACK_ONLY = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
STEP = re.compile(r"step prefill=(\d+) recompute=(\d+) decode=(\d+) live=(\d+)")
# vLLM's histograms: most of its lines, which take long to parse and which no test reads.
UNREAD = re.compile(r"^(?!voxcpm2_)[\w:]+_(bucket|created)[{ ].*\n", re.M)
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"out": {"class": "logging.StreamHandler"}},
    "loggers": {
        "vllm": {"handlers": ["out"], "level": "INFO", "propagate": False},
        "voxcpm2_talker.core": {"level": "DEBUG"},
    },
}


def data_url(clip):
    data = clip if isinstance(clip, bytes) else clip.read_bytes()
    return f"data:audio/wav;base64,{base64.b64encode(data).decode()}"


def body(text, **options):
    """Returns the HTTP body for the Python API's options."""
    extra = {name: options.pop(name) for name in EXTRA_PARAMS if name in options}
    if isinstance(options.get("ref_audio"), Path | bytes):
        options["ref_audio"] = data_url(options["ref_audio"])
    return {"input": text, "extra_params": extra or None} | options


def from_pcm(data):
    return np.frombuffer(data, "<i2") / 32768


def from_wav(data):
    samples, rate = soundfile.read(io.BytesIO(data))
    assert rate == 48_000
    return samples


def metrics_of(text):
    """Returns each metric's value by name, with labels joined on: `voxcpm2_takes_total.stop`."""
    families = text_string_to_metric_families(UNREAD.sub("", text))
    samples = (sample for family in families for sample in family.samples)
    return {".".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}


class Server:
    def __init__(self, port, log_path):
        self.port = port
        self.log_path = log_path
        self.url = f"http://127.0.0.1:{port}"
        # By default both ends drop an idle connection at 5 s, and a request can meet the close.
        limits = httpx.Limits(max_connections=100, keepalive_expiry=2)
        self.http = httpx.Client(base_url=self.url, timeout=180, trust_env=False, limits=limits)
        self.process = None
        self.excused_tracebacks = 0

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def post(self, text, **options):
        content = json.dumps(body(text, **options))  # httpx's encoder refuses lone surrogates
        return self.http.post(ROUTE, content=content, headers={"content-type": "application/json"})

    def speak(self, text, **options):
        response = self.post(text, **options)
        assert response.status_code == 200, response.text
        return from_wav(response.content)

    def chunks(self, text, **options):
        request = body(text, stream_format="audio", response_format="pcm", **options)
        with self.http.stream("POST", ROUTE, json=request) as response:
            assert response.status_code == 200, response.read()
            yield from response.iter_bytes()

    def stream(self, text, **options):
        return from_pcm(b"".join(self.chunks(text, **options)))

    def upload(self, name, clip, kind="audio/wav", **fields):
        form, files = {"name": name, "consent": "test"} | fields, ("clip.wav", clip, kind)
        return self.http.post("/v1/audio/voices", data=form, files={"audio_sample": files})

    def metrics(self):
        return Counter(metrics_of(self.http.get("/metrics").text))

    @contextmanager
    def counting(self):
        """Gives what the metrics gain meanwhile, once states and blocks are back at zero."""

        def at_rest(steps_before):
            now = self.metrics()
            is_empty = now["voxcpm2_live_states"] == now["voxcpm2_kv_blocks_in_use"] == 0
            return is_empty and steps_of(now) > steps_before and now

        def steps_of(metrics):
            return metrics["voxcpm2_eager_steps_total"] + metrics["voxcpm2_refused_replays_total"]

        before, gained = wait_for(lambda: at_rest(-1), "earlier requests to end"), Counter()
        with self.watch():
            yield gained
        after = wait_for(lambda: at_rest(steps_of(before)), "a new report, of no state or block")
        gained.update({k.removeprefix("voxcpm2_"): v for k, v in (after - before).items()})

    def family(self):
        """Returns the server's process and all that it started."""
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    @contextmanager
    def watch(self):
        """Gives the steps that the talker logs meanwhile, and checks that they leave no state."""
        start, steps = len(self.log), []
        yield steps

        def idle():
            names = "prefill", "recompute", "decode", "live"
            found = STEP.findall(self.log[start:])
            steps[:] = [dict(zip(names, map(int, step), strict=True)) for step in found]
            return steps and steps[-1]["live"] == 0

        wait_for(idle, "every state to be released")


def wait_for(condition, what, seconds=60):
    """Gives the condition's value. It asks ever more rarely, since asking costs a server time."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"timed out waiting for {what}"
        time.sleep(min(1, 0.1 + waited / 20))
    return value


@contextmanager
def running(command, folder, **env):
    """Starts a server that must still be healthy at the end."""
    with started(command, folder, **env) as server:
        yield server
        assert is_healthy(server)


@contextmanager
def started(command, folder, **env):
    with launched(command, folder, **env) as server:
        wait_for(lambda: is_healthy(server), "the server", seconds=600)
        yield server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def launched(command, folder, logs_steps=True, port=None, **env):
    """Runs `command`, a program of this environment, on a free port. None unsets a variable."""
    server = Server(port or free_port(), folder / "server.log")
    folder.mkdir(exist_ok=True)
    (folder / "logging.json").write_text(json.dumps(LOGGING))
    if "embedded" in command:
        env.setdefault("VLLM_LOGGING_LEVEL", "DEBUG")
    elif logs_steps:
        env["VLLM_LOGGING_CONFIG_PATH"] = str(folder / "logging.json")
    if command[0] == "vllm":
        env[SETTINGS_VARIABLE] = "{}"  # as under `serve`, which starts sooner
    env.setdefault(LIVE_STREAMS, "1024")  # or a slow machine would refuse what a fast one takes
    env["SPEAKER_SAMPLES_DIR"] = str(folder / "voices")
    env = LOOPBACK_ONLY | dict(os.environ) | ON_THE_CPU | env
    with server.log_path.open("w") as log:
        server.process = process = subprocess.Popen(
            [BIN / command[0], *map(str, command[1:]), "--port", str(server.port)],
            stdout=log,
            stderr=log,
            env={name: value for name, value in env.items() if value is not None},
            cwd=folder,
            start_new_session=True,
        )
    try:
        yield server
    finally:
        server.http.close()
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def start_up_log(server):
    """Returns the log once it has the greeting. Call it before the first request."""
    wait_for(lambda: "is ready" in server.log, "the greeting")
    return server.log


def assert_is_quiet(log):
    """Checks that a start-up with the default logging is short and shows no error."""
    assert "talker=voxcpm2-talker" in log and "ERROR" not in log
    assert len(log.splitlines()) < 60


def assert_idle_connections_are_closed(server):
    """Checks that the server closes a connection with no request, and one with half a head."""
    address = "127.0.0.1", server.port
    with (
        socket.create_connection(address, timeout=60) as silent,
        socket.create_connection(address, timeout=60) as half,
    ):
        half.sendall(b"GET /health HTTP/1.1\r\nHost: local")
        assert silent.recv(1) == half.recv(1) == b""


def is_healthy(server):
    assert server.process.poll() is None, f"the server exited:\n{server.log[-6000:]}"
    with suppress(httpx.TransportError):
        return server.http.get("/health").status_code == 200
    return False
