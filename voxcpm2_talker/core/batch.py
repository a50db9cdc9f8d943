"""Turns spans into the rows of a pass.

A span that generates is cut in two. Its last position is a decode row, whether it ends a prompt,
a recompute or an ordinary step. Whatever comes before only fills the KV cache.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from voxcpm2_talker.state.registry import Registry
from voxcpm2_talker.state.request_state import RequestState
from voxcpm2_talker.step.plan import Span
from voxcpm2_talker.step.rows import Batch, DecodeInputs, Inputs, Slots

Spans = Mapping[str, Span]


def shared_spans(spans: Spans, registry: Registry) -> Spans:
    """Returns the prefill positions that other requests with the same voice may reuse."""
    return _with_positions({i: _cut(span, registry.get(i))[0] for i, span in _filling(spans)})


def prefill_spans(spans: Spans, registry: Registry) -> Spans:
    """Returns the prefill positions that belong to each request alone."""
    return _with_positions({i: _cut(span, registry.get(i))[1] for i, span in _filling(spans)})


def private_spans(spans: Spans, registry: Registry) -> Spans:
    """Returns the spans without their shareable positions: both prefill and decode rows."""
    rest = dict(spans)
    for req_id, shared in shared_spans(spans, registry).items():
        rest[req_id] = replace(shared, positions=spans[req_id].positions[len(shared.positions) :])
    return _with_positions(rest)


def is_mixed(spans: Spans) -> bool:
    """Returns whether the spans have both prefill rows and decode rows."""
    return bool(_filling(spans)) and any(span.generates for span in spans.values())


def _filling(spans: Spans) -> list[tuple[str, Span]]:
    """Returns the spans that have prefill rows. In most steps there is none."""
    return [(i, span) for i, span in spans.items() if len(span.positions) > span.generates]


def _cut(span: Span, state: RequestState | None) -> tuple[Span, Span]:
    """Splits a span's prefill positions into the shareable ones and the rest."""
    positions = span.positions[:-1] if span.generates else span.positions
    shared = max(0, state.shared - positions.start) if state else 0
    return replace(span, positions=positions[:shared]), replace(span, positions=positions[shared:])


def _with_positions(spans: Spans) -> Spans:
    return {req_id: span for req_id, span in spans.items() if span.positions}


def decode_spans(spans: Spans) -> Spans:
    return {req_id: _last_of(span) for req_id, span in spans.items() if span.generates}


def _last_of(span: Span) -> Span:
    return span if len(span.positions) == 1 else replace(span, positions=span.positions[-1:])


def prefill_batch(spans: Spans, registry: Registry, block_size: int) -> Batch[Inputs]:
    states = registry.among(spans)
    rows = (state.inputs(spans[state.req_id].positions) for state in states)
    return Batch(list(filter(None, rows)), slot_mapping(spans, block_size))


def decode_batch(spans: Spans, registry: Registry, block_size: int) -> Batch[DecodeInputs]:
    """Builds the decode rows and their slot mapping.

    A request without state gives no row but keeps its slot, so that `check_rows` reports it.
    """
    states = registry.among(spans)
    rows = (state.decode_inputs() for state in states)
    return Batch(list(filter(None, rows)), slot_mapping(spans, block_size))


def chunks_of(batch: Batch[Inputs], max_rows: int) -> Iterator[Batch[Inputs]]:
    """Cuts a checked batch into chunks of at most `max_rows` rows.

    Run in order, each chunk finds its earlier positions in the KV cache.
    """
    inputs: list[Inputs] = []
    entries: list[Slots] = []
    room = max_rows
    for run, entry in zip(batch.residual_inputs, batch.slot_mapping, strict=True):
        done = 0
        while count := min(room, len(entry.slots) - done):
            inputs.append(run.part(done, done + count))
            entries.append(entry.part(done, done + count))
            done = done + count
            room = room - count
            if not room:
                yield Batch(inputs, entries)
                inputs = []
                entries = []
                room = max_rows
    if inputs:
        yield Batch(inputs, entries)


def slot_mapping(spans: Spans, block_size: int) -> list[Slots]:
    return [
        Slots(req_id, span.positions.start, _slots(span, block_size), span.blocks)
        for req_id, span in spans.items()
    ]


def _slots(span: Span, size: int) -> list[int]:
    return [span.blocks[position // size] * size + position % size for position in span.positions]
