"""Plots throughput, RTF and first audio for each scenario and target."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from voxcpm2_talker.cli.bench.figures import Figures
from voxcpm2_talker.cli.bench.report.results import Results
from voxcpm2_talker.errors import TalkerError

FORMATS = (".png", ".svg", ".pdf")

Range = tuple[float, float, float]  # the dot, and its bar's ends
PANELS: dict[str, Callable[[Figures], Range]] = {
    "Seconds of audio a second (more is better)": lambda f: tuple(
        vars(f.audio_per_second).values()
    ),
    "Real-time factor": lambda f: tuple(vars(f.rtf).values()),
    "Seconds to first audio, p50 to p95": lambda f: (*[f.first_audio_p50] * 2, f.first_audio_p95),
}


def check_plot(path: Path) -> None:
    """Raises if the plot could not be drawn, so that no measuring is wasted."""
    if path.suffix.lower() not in FORMATS:
        raise TalkerError(f"cannot write {path}: the name must end in one of {', '.join(FORMATS)}")
    if find_spec("matplotlib") is None:
        raise TalkerError("--plot needs matplotlib: pip install 'voxcpm2-talker[plot]'")


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    cases = list(dict.fromkeys((line.scenario, line.streams) for line in results.lines))
    figure = Figure(figsize=(13, 1.8 + 0.45 * len(cases)), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, (title, pick) in zip(panels, PANELS.items(), strict=True):
        _draw(axes, results, cases, pick)
        axes.set(xlabel=title, xscale="log", ylim=(len(cases) - 0.5, -0.5))
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.grid(alpha=0.3, which="both")
    panels[0].set_yticks(range(len(cases)), [f"{name} x{streams}" for name, streams in cases])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(results.machine.get("gpu") or results.machine["cpu"])
    figure.savefig(path)


def _draw(
    axes: Any, results: Results, cases: list[tuple[str, int]], pick: Callable[[Figures], Range]
) -> None:
    targets = list(dict.fromkeys(line.target for line in results.lines))
    for index, target in enumerate(targets):
        shift = 0.15 * (index - (len(targets) - 1) / 2)
        own = [
            (cases.index((line.scenario, line.streams)) + shift, *pick(line.figures))
            for line in results.lines
            if line.target == target and line.figures
        ]
        if own:
            heights, dots, lows, highs = zip(*own, strict=True)
            axes.hlines(heights, lows, highs, color=f"C{index}")
            axes.plot(dots, heights, "o", color=f"C{index}", label=target)
    low, high = axes.dataLim.intervalx
    axes.set_xlim(low / 3.2, high * 3.2)  # at least a whole decade, so that a tick has a label
