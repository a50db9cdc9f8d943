"""Runs the benchmark that the flags ask for, and writes its outputs."""

import gc
import json
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import torch

from voxcpm2_talker.backends.embedded.startup import start_talker
from voxcpm2_talker.cli.bench import agent, callers, listeners, protocols
from voxcpm2_talker.cli.bench.benchmark import Benchmark
from voxcpm2_talker.cli.bench.report.plot import check_plot, plot
from voxcpm2_talker.cli.bench.report.results import Results
from voxcpm2_talker.cli.bench.report.table import render
from voxcpm2_talker.cli.bench.scenarios import NAMES, plan
from voxcpm2_talker.cli.bench.source import RANDOM_NOTE, Source
from voxcpm2_talker.cli.bench.targets.authors import Authors, require_authors
from voxcpm2_talker.cli.bench.targets.local import Local
from voxcpm2_talker.cli.bench.targets.remote import Remote
from voxcpm2_talker.cli.bench.traffic import Target
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine.device import pick_device
from voxcpm2_talker.presets import Preset, find_preset

SERVER_SCENARIOS = agent.NAME, protocols.NAME, listeners.NAME


def bench(args: Namespace) -> int:
    _check(args)
    device = pick_device(args.device)
    names = [name for name in args.scenarios if name not in (*SERVER_SCENARIOS, callers.NAME)]
    scenarios = plan(names, args.concurrency)
    benchmark = Benchmark(scenarios, args.rounds, args.max_new_tokens, device)
    results = benchmark.results
    try:
        # Each target is made in its turn, so that memory holds one model at a time.
        for make in _targets(args, device, results.notes) if scenarios else ():
            benchmark.measure(make())
            gc.collect()
        for url in args.url if agent.NAME in args.scenarios else ():
            results.agents.append(agent.measure(Remote(url, args.api_key), args.rounds))
        for url in args.url if protocols.NAME in args.scenarios else ():
            server = Remote(url, args.api_key)
            results.protocols += protocols.measure(server, args.rounds, args.wyoming_port)
        for url in args.url if listeners.NAME in args.scenarios else ():
            table = listeners.measure(Remote(url, args.api_key), args.rounds, max(args.concurrency))
            results.listeners.append(table)
        if callers.NAME in args.scenarios:
            results.callers = callers.measure(args)
    finally:  # what was measured outlives a later target's failure, and Ctrl-C
        if any(
            (results.lines, results.agents, results.protocols, results.listeners, results.callers)
        ):
            _publish(results, args)
    return int(results.failed)


def _check(args: Namespace) -> None:
    """Rejects mistakes that would otherwise show only after minutes of measuring."""
    known = (*NAMES, *SERVER_SCENARIOS, callers.NAME)
    if unknown := set(args.scenarios) - set(known):
        raise TalkerError(f"unknown scenario {min(unknown)!r}; there are {', '.join(known)}")
    name = min(set(args.scenarios) & set(SERVER_SCENARIOS), default=None)
    if name and not args.url:
        raise TalkerError(f"the {name} scenario calls a server: start `serve`, and give its --url")
    if callers.NAME in args.scenarios and (not args.model or args.device or args.preset):
        raise TalkerError(
            "the callers scenario starts its own server: give a --model, such as demo, "
            "and no --url, --device or --preset"
        )
    if args.wyoming_port:
        if protocols.NAME not in args.scenarios or len(args.url) > 1:
            raise TalkerError("--wyoming-port is for the protocols scenario, with a single --url")
        protocols.require_wyoming()
    if args.url and (args.preset or args.quantization or (args.dtype and args.authors is None)):
        raise TalkerError(
            "a server's preset, dtype and quantization are set where it starts, not here"
        )
    for path in filter(None, (args.json, args.plot)):
        if not path.parent.is_dir() or path.is_dir():
            raise TalkerError(f"cannot write {path}: it is a folder, or its folder does not exist")
    if args.plot:
        check_plot(args.plot)
    if args.authors is not None:
        require_authors()


def _targets(args: Namespace, device: torch.device, notes: list[str]) -> list[Callable[[], Target]]:
    """Returns a function that makes each target. Servers are contacted now, to fail early."""
    remotes = [Remote(url, args.api_key) for url in args.url or ()]
    makers: list[Callable[[], Target]] = [partial(_same, remote) for remote in remotes]
    if not remotes:
        source = Source.find(args.model)
        settings = filter(None, (source.name, args.dtype, args.quantization))
        notes.append(RANDOM_NOTE if source.is_random else f"model: {', '.join(settings)}")
        print(notes[-1], file=sys.stderr)
        for preset in map(find_preset, dict.fromkeys(args.preset or [None])):
            makers.append(partial(_local, source, device, preset, args))
    if args.authors is not None:
        theirs = Source.find(args.authors or args.model)
        notes.append(f"voxcpm runs one request at a time, with the sizes of: {theirs.name}")
        makers.append(partial(Authors, theirs, device, args.dtype))
    return makers


def _same(target: Target) -> Target:
    return target


def _local(source: Source, device: torch.device, preset: Preset, args: Namespace) -> Target:
    # One more than the streams, for the clip that interrupts them.
    rows = max(args.concurrency) + ("clips" in args.scenarios)
    model = source.load(device, args.dtype, preset.quantization(device.type, args.quantization))
    return Local(source, start_talker(model, rows, solver=preset.solver), preset)


def _publish(results: Results, args: Namespace) -> None:
    print(render(results))
    try:
        if args.json:
            args.json.write_text(json.dumps(asdict(results), indent=2) + "\n")
        if args.plot and any(line.figures for line in results.lines):
            plot(results, args.plot)
    except OSError as error:
        raise TalkerError(f"cannot write {error.filename}: {error.strerror}") from error
