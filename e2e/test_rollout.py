"""Two servers behind nginx, with the shipped config, are restarted in turn under calls."""

import base64
import json
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from websockets.sync.client import connect

from e2e.server import Server, free_port, from_pcm, started, wait_for
from tests.oracle import assert_same_audio, far_from_rounding, loop_of
from voxcpm2_talker import Engine

NGINX = shutil.which("nginx")
SHIPPED = Path(__file__).parents[1] / "deploy/nginx.conf"
SPEECH = {"text": "Go", "seed": 1}
RAW = {"container": "raw", "sample_rate": 48_000}

needs_nginx = pytest.mark.skipif(not NGINX and not os.getenv("CI"), reason="needs nginx")


@contextmanager
def proxy_for(ports, folder, pem=None):
    """Runs the shipped nginx.conf. Given a file with a key and a certificate, it ends TLS."""
    proxy, config = Server(free_port(), folder / "nginx.log"), SHIPPED.read_text()
    for usual, port in zip((8080, 8000, 8001), (proxy.port, *ports), strict=True):
        config = config.replace(f":{usual}", f":{port}")
    if pem:
        tls = f"ssl; ssl_certificate {pem}; ssl_certificate_key {pem};"
        config = config.replace(f":{proxy.port};", f":{proxy.port} {tls}")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    top = "daemon off; master_process off; pid pid; events {}"
    if os.geteuid() == 0:  # it would look for a group that Debian lacks
        top += " user root;"
    (folder / "nginx.conf").write_text(f"{top} http {{ access_log off; {paths}\n{config} }}")
    with subprocess.Popen([NGINX, "-p", folder, "-e", proxy.log_path, "-c", "nginx.conf"]) as nginx:
        try:
            wait_for(lambda: (folder / "pid").exists() or nginx.poll(), "nginx")
            assert nginx.poll() is None, proxy.log
            yield proxy
        finally:
            nginx.terminate()


def over_a_socket(proxy, text, seed, voice, pause=lambda: None):
    turn = {"context_id": "a", "seed": seed, "voice": voice, "output_format": RAW}
    with connect(f"ws://127.0.0.1:{proxy.port}/tts/websocket", proxy=None) as socket:
        pause()
        socket.send(json.dumps(turn | {"transcript": text}))
        events = [json.loads(socket.recv(120))]
        while events[-1]["type"] == "chunk":
            events.append(json.loads(socket.recv(120)))
    assert events.pop()["type"] == "done"
    return from_pcm(b"".join(base64.b64decode(event["data"]) for event in events))


def over_realtime(proxy):
    """Returns the types of the events of one response on `/v1/realtime`."""
    message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go"}]}
    response = {"conversation": "none", "input": [message], "audio": {"output": {"voice": "v"}}}
    with connect(f"ws://127.0.0.1:{proxy.port}/v1/realtime", proxy=None) as socket:
        socket.send(json.dumps({"type": "response.create", "response": response}))
        kinds = []
        while not {"response.done", "error"} & set(kinds):
            kinds.append(json.loads(socket.recv(120))["type"])
    return kinds


def keep_calling(ask, stop):
    heard = []
    while not stop.wait(1):  # or the calls would leave no core for a server to start on
        heard.append(ask())
    return heard


@needs_nginx
def test_no_call_fails_or_loses_a_sample(endless, clip, tmp_path):
    engine, request = Engine(endless, device="cpu", voices={"v": clip}), SPEECH | {"voice": "v"}
    with far_from_rounding(loop_of(engine).talker.model):
        alone = engine.speak(**request).audio
    ports, stop = [free_port(), free_port()], threading.Event()
    command = ["voxcpm2-talker", "serve", endless, "--engine", "embedded", f"--voice=v={clip}"]
    with ExitStack() as held:

        def start(port):
            return held.enter_context(started(command, tmp_path / str(port), port=port))

        servers = [start(port) for port in ports]
        proxy = held.enter_context(proxy_for(ports, tmp_path))
        assert "response.output_audio.delta" in over_realtime(proxy)
        kinds = (
            lambda: proxy.speak(**request),
            lambda: proxy.stream(**request),
            lambda: over_a_socket(proxy, **request, pause=lambda: time.sleep(0.3)),
        )
        pool = held.enter_context(ThreadPoolExecutor())
        held.callback(stop.set)
        callers = [pool.submit(keep_calling, ask, stop) for ask in kinds]
        for old in servers:
            wait_for(lambda old=old: old.metrics()["voxcpm2_live_states"], "a call on it")
            old.process.terminate()
            assert old.process.wait(60) == 0
            new = start(old.port)
            wait_for(lambda new=new: new.metrics()["voxcpm2_speeches_total.done"], "it to serve")
        stop.set()
        heard = [caller.result() for caller in callers]
    assert min(map(len, heard)) >= 2
    for audio in (audio for calls in heard for audio in calls):
        assert_same_audio(audio, alone)
