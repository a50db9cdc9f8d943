"""What the scheduler reads of a request's `additional_information`, without copying its clips.

A deadline travels there because `AsyncOmni.generate` drops `priority`.
"""

from dataclasses import fields, replace
from typing import Any

from voxcpm2_talker.scheduling.costs import SolverWork
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.solver import SolverSettings

DEADLINE = "voxcpm2_deadline"


def deadline_of(request: Any) -> Deadline | None:
    match _plain_value(request, DEADLINE):
        case [str(live_stream), int(order), float(lead), float(patch_seconds)]:
            return Deadline(live_stream, order, lead, patch_seconds)
    return None


def caller_of(request: Any) -> str:
    return str(_plain_value(request, "caller") or "")


def work_of(request: Any, preset: SolverSettings) -> SolverWork:
    """Returns what each of the request's patches takes to solve.

    A script's prompt may leave settings to the preset, or give bad ones, which the worker refuses.
    """
    values = {field.name: _plain_value(request, field.name) for field in fields(preset)}
    given = {name: value for name, value in values.items() if value is not None}
    try:
        return SolverWork.of(replace(preset, **given))
    except (TypeError, ValueError):
        return SolverWork.of(preset)


def _plain_value(request: Any, key: str) -> Any:
    payload = request.additional_information or {}
    if isinstance(payload, dict):
        return payload.get(key)
    entry = payload.entries.get(key)
    return entry and (entry.list_data or entry.scalar_data)
