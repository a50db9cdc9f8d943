"""pyproject.toml declares what the package imports, and nothing else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OPTIONAL = dict(PROJECT["optional-dependencies"])
SERVE_NEXT = OPTIONAL.pop("serve-next")
# The only paths that may import an extra's libraries.
EXTRAS = {
    "modelscope": "inputs",
    "otel": "server/tracing/otlp.py",
    "plot": "cli/bench",
    "serve": "backends/vllm_omni",
    "wyoming": "server/protocols/wyoming cli/bench/protocols.py",
}
# torch pins its own Triton. The authors' package is measured only where it happens to be.
UNDECLARED = {"triton", "voxcpm"}
# Starlette needs the first for uploads. Of the others we read only the weights.
NOT_IMPORTED = {"python-multipart", "resemble-perth", "silero-vad"}
# Several distributions share this top-level package.
NAMESPACES = {"opentelemetry": ["opentelemetry-exporter-otlp", "opentelemetry-sdk"]}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def importers():
    """Returns the files that import each distribution."""
    distributions = packages_distributions()
    found = {}
    for path in (ROOT / "voxcpm2_talker").rglob("*.py"):
        for module in set(imported_modules(path)) - {"voxcpm2_talker", *sys.stdlib_module_names}:
            where = path.relative_to(ROOT / "voxcpm2_talker")
            for name in NAMESPACES.get(module) or distributions.get(module, [module])[:1]:
                found.setdefault(canonicalize_name(name), []).append(where)
    return found


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def test_what_is_declared_is_what_is_imported():
    found = importers()
    for extra, requirements in OPTIONAL.items():
        for name in names(requirements) - {PROJECT["name"], *NOT_IMPORTED}:
            for path in found.pop(name):
                assert any(map(path.is_relative_to, EXTRAS[extra].split())), (name, path)
    assert found.keys() - UNDECLARED == names(PROJECT["dependencies"]) - NOT_IMPORTED


def test_make_install_brings_every_extra():
    (line,) = [x for x in (ROOT / "Makefile").read_text().splitlines() if x.startswith("EXTRAS")]
    assert set(line.split()[-1].split(",")) == OPTIONAL.keys()


def test_serve_next_differs_from_serve_only_in_versions():
    assert names(SERVE_NEXT) == names(OPTIONAL["serve"])
