"""Checks for a C compiler and Python's headers, with which Triton builds its launchers."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from voxcpm2_talker.cli.doctor.checks import Finding

CHECK = "C compiler and Python.h, for Triton"
PROGRAM = "#include <Python.h>\nint main(void) { return 0; }\n"


def toolchain() -> Finding:
    """Returns whether a file that includes Python.h compiles, and what to install if not.

    Triton's own error, for which every kernel is then left out, does not say what is missing.
    """
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")  # as Triton
    if compiler is None:
        return Finding(CHECK, "slow", "there is no C compiler: install gcc or clang, or set CC")
    if fault := _fault(compiler):
        return Finding(CHECK, "slow", fault)
    return Finding(CHECK, "ok", f"{Path(compiler).name} compiles a file that includes Python.h")


def _fault(compiler: str) -> str | None:
    command = [compiler, f"-I{_headers()}", "-x", "c", "-c", "-o", os.devnull, "-"]
    try:
        done = subprocess.run(command, input=PROGRAM, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"the C compiler does not run: {error}"
    if done.returncode == 0:
        return None
    if not (_headers() / "Python.h").is_file():
        package = f"python{sysconfig.get_python_version()}-dev"
        return f"there is no Python.h in {_headers()}: install Python's headers, such as {package}"
    return f"{compiler} cannot compile a file that includes Python.h: {done.stderr}"


def _headers() -> Path:
    """Returns the folder of Python's headers. Debian's own scheme wrongly points at /usr/local."""
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    return Path(sysconfig.get_path("include", scheme))
