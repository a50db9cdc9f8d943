"""What the scheduler reads of a request's `additional_information`, without copying its clips.

A deadline travels there because `AsyncOmni.generate` drops `priority`.
"""

from typing import Any

from voxcpm2_talker.model.flow import DEFAULT_TIMESTEPS, MAX_TIMESTEPS, MIN_TIMESTEPS, evaluations
from voxcpm2_talker.scheduling.deadline import Deadline

DEADLINE = "voxcpm2_deadline"


def deadline_of(request: Any) -> Deadline | None:
    match _plain_value(request, DEADLINE):
        case [str(listener), int(order), float(lead), float(patch_seconds)]:
            return Deadline(listener, order, lead, patch_seconds)
    return None


def evaluations_of(request: Any) -> int:
    """A script's prompt may name no count, or a bad one, which the worker then refuses."""
    timesteps = _plain_value(request, "inference_timesteps")
    is_valid = isinstance(timesteps, int) and MIN_TIMESTEPS <= timesteps <= MAX_TIMESTEPS
    return evaluations(timesteps if is_valid else DEFAULT_TIMESTEPS)


def _plain_value(request: Any, key: str) -> Any:
    payload = request.additional_information or {}
    if isinstance(payload, dict):
        return payload.get(key)
    entry = payload.entries.get(key)
    return entry and (entry.list_data or entry.scalar_data)
