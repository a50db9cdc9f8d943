"""The files in `deploy/` fit the server's flags and routes, and wait for its drain."""

import json
import re
from pathlib import Path

import yaml

from tests.server.host import app_on
from voxcpm2_talker.cli.flags import make_parser
from voxcpm2_talker.server.config import load_settings
from voxcpm2_talker.server.service import ENDING_SECONDS

DEPLOY = Path(__file__).parents[1] / "deploy"
EXIT_SECONDS = 20
DOCKER_STOP_SECONDS = 10


def drain_of(command):
    args, rest = make_parser().parse_known_args(command[1:])
    assert (args.command, rest) == ("serve", ["openbmb/VoxCPM2"])
    return float(args.drain_seconds)


def test_kubernetes():
    entry = json.loads(re.search("ENTRYPOINT (.*)", (DEPLOY / "Dockerfile").read_text())[1])
    deployment = next(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))
    (talker,) = (pod := deployment["spec"]["template"]["spec"])["containers"]
    sleep = int(talker["lifecycle"]["preStop"]["exec"]["command"][1])
    needed = sleep + drain_of(entry + talker["args"]) + EXIT_SECONDS
    assert pod["terminationGracePeriodSeconds"] >= needed
    probed = {value["httpGet"]["path"] for key, value in talker.items() if key.endswith("Probe")}
    assert len(probed) == 2 and probed <= app_on().openapi()["paths"].keys()


def image_variables():
    lines = re.findall(r"(?m)^ENV (.*)", (DEPLOY / "Dockerfile").read_text())
    return dict(pair.split("=") for line in lines for pair in line.split())


def read_unit():
    return dict(re.findall(r"(?m)^(\w+)=(.*)", (DEPLOY / "voxcpm2-talker.service").read_text()))


def test_the_image_finds_the_driver_on_gke():
    assert "/usr/local/nvidia/lib64" in image_variables()["LD_LIBRARY_PATH"].split(":")


def test_the_images_drain_ends_before_docker_kills_it(monkeypatch):
    for name, value in image_variables().items():
        if name.startswith("VOXCPM2_TALKER_"):
            monkeypatch.setenv(name, value)
    assert 0 < load_settings().drain_seconds < DOCKER_STOP_SECONDS - 2 * ENDING_SECONDS


def test_nginx_passes_calls_to_the_units_port():
    args, _ = make_parser().parse_known_args(read_unit()["ExecStart"].split()[1:])
    config = (DEPLOY / "nginx.conf").read_text()
    upstreams = re.findall(r"server (\S+:\d+)", config)
    assert f"{args.host}:{args.port}" in upstreams
    assert re.search(r"listen (\S+);", config)[1] not in upstreams


def test_systemd():
    unit = read_unit()
    assert f"%S/{unit['StateDirectory']}" in unit["ExecPaths"].split()
    assert int(unit["TimeoutStopSec"]) >= drain_of(unit["ExecStart"].split()) + EXIT_SECONDS
    assert unit["KillMode"] == "mixed"
