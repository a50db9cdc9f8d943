"""A wheel and a git URL each install, and speak outside the checkout."""

import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from e2e.server import BIN

ROOT = Path(__file__).parents[1]


def run(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(BIN / "uv", "build", "--wheel", "--python", sys.executable, "--out-dir", folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_and_speaks(source, tmp_path):
    env = tmp_path / "env"
    run(BIN / "uv", "venv", "--python", sys.executable, env)
    run(BIN / "uv", "pip", "install", "--python", env, "--no-deps", source(tmp_path))
    # Borrows torch and the rest from this environment, rather than fetch gigabytes again.
    packages = next(env.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])

    where = "import voxcpm2_talker; print(voxcpm2_talker.__file__)"
    assert run(env / "bin/python", "-c", where, cwd=tmp_path).startswith(str(packages))
    assert (packages / "voxcpm2_talker/omni/deploy.yaml").exists()
    run(env / "bin/voxcpm2-talker", "say", "one two", "-o=out.wav", "--model=demo", cwd=tmp_path)
    assert soundfile.read(tmp_path / "out.wav")[0].std() > 0.01
