"""Named trades of exactness for speed. A request's own fields override a preset's."""

from dataclasses import dataclass
from typing import Literal, get_args

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverSettings

PresetName = Literal["exact", "fast", "realtime"]
Quantization = Literal["int8", "int4"]

QUANTIZATIONS: tuple[Quantization, ...] = get_args(Quantization)


@dataclass(frozen=True)
class Preset:
    name: PresetName
    solver: SolverSettings
    cpu_quantization: Quantization | None

    def quantization(self, device_type: str, chosen: str | None = None) -> Quantization | None:
        """Returns the quantization to load: the user's choice, or else the preset's."""
        if chosen is None:
            return self.cpu_quantization if device_type == "cpu" else None
        if chosen not in QUANTIZATIONS:
            raise TalkerError(f"quantization must be int8 or int4, not {chosen!r}")
        if device_type != "cpu":
            raise TalkerError(f"{chosen} is for CPUs: on {device_type}, leave quantization out")
        return chosen


EXACT = Preset("exact", DEFAULT_SOLVER, None)
FAST = Preset("fast", SolverSettings("ab2", 8), "int8")
REALTIME = Preset("realtime", SolverSettings("ab2", 5, cfg_interval=2), "int4")
PRESETS: dict[str, Preset] = {preset.name: preset for preset in (EXACT, FAST, REALTIME)}


def find_preset(name: str | None) -> Preset:
    if name is None:
        return EXACT
    if name not in PRESETS:
        raise TalkerError(f"preset must be one of {', '.join(PRESETS)}, not {name!r:.40}")
    return PRESETS[name]
