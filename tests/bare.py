"""Makes an environment with only a bare GPU machine's packages: `python -m tests.bare DIR`.

The packages are links to those that are installed here, so that takes no time and no network.
"""

import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PACKAGES = ("torch", "triton", "transformers", "numba", "matplotlib", "pytest", "hypothesis")


def make_bare(folder):
    """Makes the environment in `folder`, and returns its interpreter."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for package in map(distribution, with_dependencies(PACKAGES)):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).is_symlink():  # NVIDIA's packages share a folder
                (site / name).symlink_to(package.locate_file(name))
    return folder / "bin/python"


def with_dependencies(names):
    seen = set()
    waiting = [(name, "") for name in names]
    while waiting:
        wanted = waiting.pop()
        if wanted not in seen:
            seen.add(wanted)
            waiting += needs_of(*wanted)
    return {name for name, _ in seen}


def needs_of(name, extra):
    for need in map(Requirement, distribution(name).requires or ()):
        if need.marker is None or need.marker.evaluate({"extra": extra}):
            yield from ((canonicalize_name(need.name), each) for each in ("", *need.extras))


if __name__ == "__main__":
    print(make_bare(Path(sys.argv[1]).absolute()))
