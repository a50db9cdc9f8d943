"""Renders results as text, which also reads as Markdown."""

from collections.abc import Iterator

from voxcpm2_talker.cli.bench.figures import Spread
from voxcpm2_talker.cli.bench.report.results import (
    AgentLine,
    CallersLine,
    Line,
    ListenerTable,
    ProtocolLine,
    Results,
)

HEADINGS = (
    *("Target", "Scenario", "RTF", "First audio p50, p95 (ms)", "Requests/s", "Audio s/s"),
    *("Gap p50, max (ms)", "Underruns", "Peak GB", "Of limit"),
)
AGENT_HEADINGS = (
    *("Target", "Turns", "First audio over HTTP (ms)", "From the first clause"),
    *("After a cancel", "Cancel to silence"),
)
PROTOCOL_HEADINGS = ("Target", "Protocol", "Turns", "First audio (ms)", "Over Cartesia's")
CALLERS_HEADINGS = ("Target", "Callers", "Turns", "First audio, no keys (ms)", "With keys", "Ratio")
LISTENER_HEADINGS = (
    *("Target", "Beside a live caller", "Calls", "Refused", "Silences"),
    *("First audio p50, max (ms)", "Over the p50 alone"),
)


def render(results: Results) -> str:
    facts = [f"{name}: {value}" for name, value in results.machine.items()]
    if limit := results.limit:
        rates = sorted(limit.operations_per_second.items())
        speeds = [f"{rate / 1e9:.0f} GOP/s in {arithmetic}" for arithmetic, rate in rates]
        bandwidth = f"{limit.bytes_per_second / 1e9:.0f} GB/s"
        facts.append(f"limit, as measured: {', '.join([bandwidth, *speeds])}")
    failures = [
        f"{_name(line)} on {line.target}: {len(line.errors)} failed, first with {line.errors[0]}"
        for line in results.lines
        if line.errors
    ]
    parts = [
        _bullets([*facts, *results.notes]),
        grid([HEADINGS, *map(_cells, results.lines)]) if results.lines else "",
        grid([AGENT_HEADINGS, *map(_agent_cells, results.agents)]) if results.agents else "",
        _protocols(results.protocols) if results.protocols else "",
        _callers(results.callers) if results.callers else "",
        *map(_listeners, results.listeners),
        _bullets([*_comparisons(results.lines), *failures]),
    ]
    return "\n\n".join(filter(None, parts))


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def grid(rows: list[tuple[str, ...]]) -> str:
    """Returns an aligned Markdown table. The first row holds the headings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], tuple("-" * width for width in widths), *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)


def _name(line: Line) -> str:
    return f"{line.scenario} x{line.streams}"


def _agent_cells(line: AgentLine) -> tuple[str, ...]:
    http = line.http_first_audio
    waits = line.first_audio, line.first_audio_after_cancel
    beside_http = (f"{wait * 1e3:.0f} ({wait / http:.2f}x)" for wait in waits)
    silence = f"{line.cancel_to_silence * 1e3:.1f}"
    return (line.target, str(line.turns), f"{http * 1e3:.0f}", *beside_http, silence)


def _protocols(lines: list[ProtocolLine]) -> str:
    cartesia = {line.target: line.first_audio for line in lines if line.protocol == "Cartesia"}
    rows: list[tuple[str, ...]] = [PROTOCOL_HEADINGS]
    for line in lines:
        wait = line.first_audio
        figures = str(line.turns), f"{wait * 1e3:.1f}", f"{wait / cartesia[line.target]:.2f}"
        rows.append((line.target, line.protocol, *figures))
    return grid(rows)


def _callers(line: CallersLine) -> str:
    waits = (f"{wait * 1e3:.1f}" for wait in (line.without_keys, line.with_keys))
    ratio = f"{line.with_keys / line.without_keys:.3f}"
    return grid(
        [CALLERS_HEADINGS, (line.target, str(line.callers), str(line.turns), *waits, ratio)]
    )


def _listeners(table: ListenerTable) -> str:
    rows: list[tuple[str, ...]] = [LISTENER_HEADINGS]
    for line in table.lines:
        waits = line.first_audio_p50, line.first_audio_max
        alone = table.lines[0].first_audio_p50
        silences = f"{line.silences} ({line.silent:.1f} s)" if line.silences else "0"
        times = ", ".join(f"{wait * 1e3:.0f}" for wait in waits)
        ratios = ", ".join(f"{wait / alone:.1f}" for wait in waits) if alone else "-"
        counts = str(line.calls), str(line.refused), silences
        rows.append((table.target, line.beside, *counts, times, ratios))
    totals = [
        f"Live streams without a gap: {table.streams_without_a_gap}",
        f"Audio s/s with no live stream: {table.audio_per_second:.3g}",
    ]
    return f"{grid(rows)}\n\n{_bullets(totals)}"


def _cells(line: Line) -> tuple[str, ...]:
    figures = line.figures
    if figures is None:
        return (line.target, _name(line), "failed", *[""] * (len(HEADINGS) - 3))
    return (
        line.target,
        _name(line),
        _spread(figures.rtf),
        f"{figures.first_audio_p50 * 1e3:.0f}, {figures.first_audio_p95 * 1e3:.0f}",
        f"{figures.requests_per_second.median:.3g}",
        _spread(figures.audio_per_second),
        f"{figures.gap_p50 * 1e3:.0f}, {figures.gap_max * 1e3:.0f}",
        f"{figures.underruns} ({figures.stalled:.1f} s)" if figures.underruns else "0",
        f"{figures.peak_memory_bytes / 1e9:.2f}" if figures.peak_memory_bytes else "-",
        f"{line.share_of_limit:.0%}" if line.share_of_limit else "-",
    )


def _spread(spread: Spread) -> str:
    return f"{spread.median:.3g} ({spread.low:.3g}-{spread.high:.3g})"


def _comparisons(lines: list[Line]) -> Iterator[str]:
    """Yields the first target's throughput over each other's.

    A target that cannot batch is compared at every level by its rate for one stream.
    """
    rates = {
        (line.target, line.scenario, line.streams): line.figures.audio_per_second.median
        for line in lines
        if line.figures
    }
    first, *others = dict.fromkeys(line.target for line in lines) or [""]
    for other in others:
        is_serial = all(line.streams == 1 for line in lines if line.target == other)
        ratios = [
            f"{ours / theirs:.2f} ({scenario} x{streams})"
            for (target, scenario, streams), ours in rates.items()
            if target == first
            and (theirs := rates.get((other, scenario, 1 if is_serial else streams)))
        ]
        yield f"Audio s/s of {first} over {other}: {', '.join(ratios) or 'nothing in common'}"
