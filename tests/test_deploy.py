"""The files in `deploy/` fit the server's flags and routes, and wait for its drain."""

import json
import re
from pathlib import Path

import yaml

from tests.server.host import app_on
from voxcpm2_talker.cli.flags import make_parser

DEPLOY = Path(__file__).parents[1] / "deploy"
EXIT_SECONDS = 20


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


def test_systemd():
    unit = dict(re.findall(r"(?m)^(\w+)=(.*)", (DEPLOY / "voxcpm2-talker.service").read_text()))
    assert int(unit["TimeoutStopSec"]) >= drain_of(unit["ExecStart"].split()) + EXIT_SECONDS
    assert unit["KillMode"] == "mixed"
