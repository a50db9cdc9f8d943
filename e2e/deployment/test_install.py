"""A wheel and a git URL each install, and speak outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from websockets.sync.client import connect

from e2e.server import BIN, running
from tests.sounds import browser_webm, phone_m4a

ROOT = Path(__file__).parents[2]


def run(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(BIN / "uv", "build", "--wheel", "--python", sys.executable, "--out-dir", folder)
    return next(folder.glob("*.whl"))


def assert_it_speaks(env, folder):
    packages = next(env.glob("lib/*/site-packages"))
    where = "import voxcpm2_talker; print(voxcpm2_talker.__file__)"
    assert run(env / "bin/python", "-c", where, cwd=folder).startswith(str(packages))
    assert (packages / "voxcpm2_talker/omni/deploy.yaml").exists()
    run(env / "bin/voxcpm2-talker", "say", "one two", "-o=out.wav", "--model=demo", cwd=folder)
    assert soundfile.read(folder / "out.wav")[0].std() > 0.01


def test_a_git_url_installs_and_speaks(tmp_path):
    """Runs with a Numba that cannot be imported, since the wheel's test compiles the kernels."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout")
    env = tmp_path / "env"
    run(BIN / "uv", "venv", "--python", sys.executable, env)
    run(BIN / "uv", "pip", "install", "--python", env, "--no-deps", f"git+{ROOT.as_uri()}")
    # Borrows torch and the rest from this environment, rather than fetch gigabytes again.
    packages = next(env.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    (packages / "numba.py").write_text("raise ImportError('it does not suit this NumPy')")
    assert_it_speaks(env, tmp_path)


@pytest.mark.parametrize("versions", ["newest", "lowest"])
def test_a_wheel_speaks_and_serves_with_only_what_it_declares(versions, tmp_path, pytestconfig):
    """Runs on Python 3.13 with the newest libraries, and on this one with the lowest allowed."""
    python, choice = os.environ.get("PYTHON_3_13") or shutil.which("python3.13"), "highest"
    if versions == "lowest":
        if not pytestconfig.getoption("--lowest"):
            pytest.skip("it downloads another torch: give --lowest")
        python, choice = sys.executable, "lowest-direct"
    elif not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no python3.13")
    env = tmp_path / "env"
    run(BIN / "uv", "venv", "--python", python, env)
    wanted = "--resolution", choice, "-r", "pyproject.toml", wheel(tmp_path)
    run(BIN / "uv", "pip", "install", "--python", env, *wanted)
    assert_it_speaks(env, tmp_path)
    with running([env / "bin/voxcpm2-talker", "serve", "demo"], tmp_path / "server") as server:
        for clip in (phone_m4a(), browser_webm()):
            server.upload("mine", clip).raise_for_status()
            assert server.speak("one two", voice="mine", speed=1.2).std() > 0.01
        assert server.post("one. " * 13, model="tts-1").headers["content-type"] == "audio/mpeg"
        assert server.http.get("/").status_code == 200 and server.metrics()["voxcpm2_replicas"] == 1
        with connect(f"ws://127.0.0.1:{server.port}/v1/audio/speech/stream", proxy=None) as socket:
            socket.send("[]")
            assert "must be JSON objects" in socket.recv(60)
    assert not list(env.glob("lib/*/site-packages/vllm*")) and "Traceback" not in server.log
