"""The plain data that an engine and the talker exchange in one step."""

import hashlib
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverName, SolverSettings

FinishReason = Literal["stop", "length", "error"]


@dataclass(frozen=True)
class Prompt:
    """Everything that decides a request's audio."""

    token_ids: Tensor  # [positions]
    is_audio: Tensor  # [positions]: true where a clip's patch stands in place of a token
    # Samples, a whole number of patches, or a precomputed voice's [patches, patch_size, feat_dim].
    reference: Tensor  # empty without such a clip
    continuation: Tensor  # likewise
    seed: int
    cfg_value: float
    inference_timesteps: int
    max_patches: int
    # An adapter's name, or empty: vllm-omni's messages would drop a None. One name never stands
    # for two sets of weights, since that of an adapter which may be replaced holds their hash.
    lora: str = ""
    # Each clip's `fingerprint`, if it is known: many prompts can share a clip.
    reference_hash: str = ""
    continuation_hash: str = ""
    solver: SolverName = DEFAULT_SOLVER.solver
    cfg_interval: int = DEFAULT_SOLVER.cfg_interval
    caller: str = ""  # the name under which it shares the engine, which changes no audio
    has_shared_clip: bool = False  # of a voice that every caller has

    def __len__(self) -> int:
        return len(self.token_ids)

    def solver_settings(self) -> SolverSettings:
        """Returns the solver's settings, or raises `ValueError` for a bad one.

        They are stored as flat fields because vllm-omni's messages need that.
        """
        return SolverSettings(
            self.solver, self.inference_timesteps, self.cfg_value, self.cfg_interval
        )


def fingerprint(samples: Tensor) -> str:
    """Returns a hash of a clip's samples, and never of a voice's name or URL."""
    digest = hashlib.sha256(bytes([samples.ndim]))  # no clip can pass for a precomputed voice
    digest.update(samples.contiguous().numpy().data)
    return digest.hexdigest()


def is_encoded(clip: Tensor) -> bool:
    """Returns whether the clip holds a precomputed voice's patches, and not samples."""
    return clip.ndim > 1


def patches_in(clip: Tensor, samples_per_patch: int) -> int:
    return len(clip) if is_encoded(clip) else len(clip) // samples_per_patch


def cache_key(prompt: Prompt, clip_hash: str) -> str:
    """Returns the key of a prompt's clip in any cache. Callers share only shared voices' keys.

    A hit is faster than a miss, and would otherwise tell a caller that another has used its clip.
    """
    if prompt.has_shared_clip or not prompt.caller:
        return clip_hash
    return hashlib.sha256(f"{prompt.caller} {clip_hash}".encode()).hexdigest()


def cache_salt(prompt: Prompt) -> str:
    """Returns a salt that two prompts share only if one may reuse the other's reference blocks."""
    clip = cache_key(prompt, prompt.reference_hash or fingerprint(prompt.reference))
    if not prompt.lora:
        return clip
    return hashlib.sha256(f"{clip} {prompt.lora}".encode()).hexdigest()


@dataclass(frozen=True)
class Span:
    """The positions of one request that the scheduler wants computed, and where they live."""

    positions: range
    blocks: Sequence[int]  # all of the request's KV blocks, in order
    generates: bool  # by the scheduler's count, the span ends the sequence so far


@dataclass(frozen=True)
class StepPlan:
    finished_req_ids: AbstractSet[str] = frozenset()
    new: Mapping[str, Prompt] = field(default_factory=dict)
    spans: Mapping[str, Span] = field(default_factory=dict)
    # The most solver evaluations that any row gets. A row that needs more is paused and gives an
    # empty result, and the engine schedules its position again.
    evaluations: int | None = None


@dataclass(frozen=True)
class StepResult:
    """One request's output from a step. Empty during a prefill, and while a solve is paused."""

    audio: Tensor | None = None  # one patch of float32 samples, on the host
    finish_reason: FinishReason | None = None
    error: str | None = None
    # Leading positions that any request with this `cache_salt` may reuse. They are offered only
    # with a good patch, which has attended to them all.
    shareable: int = 0

    @classmethod
    def failure(cls, error: str) -> "StepResult":
        return cls(finish_reason="error", error=error)
