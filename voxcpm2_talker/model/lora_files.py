"""Reads a LoRA adapter as the authors' trainer saves it, and checks it against the model."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from voxcpm2_talker.errors import CheckpointError
from voxcpm2_talker.model.linear import FusedLinear
from voxcpm2_talker.model.lora import Adapter, Factors
from voxcpm2_talker.model.weights import TensorFile, some_of

CONFIG = "lora_config.json"
WEIGHTS = "lora_weights.safetensors", "lora_weights.ckpt"  # the first that exists counts
PEFT_FILES = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"
NAME = re.compile(r"\w[\w.-]{0,63}")

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
PROJECTIONS = ["enc_to_lm_proj", "lm_to_dit_proj", "res_to_dit_proj", "fusion_concat_proj"]
DEFAULTS: dict[str, Any] = {  # those of the authors' `LoRAConfig`
    "r": 8,
    "alpha": 16,
    "dropout": 0.0,  # for training only
    "enable_lm": False,
    "enable_dit": False,
    "enable_proj": False,
    "target_modules_lm": ATTENTION,
    "target_modules_dit": ATTENTION,
    "target_proj_modules": PROJECTIONS,
}


@dataclass(frozen=True)
class Target:
    """One of the checkpoint's projections, as some of the outputs of one of our linears."""

    linear: nn.Linear
    first_output: int
    outputs: int


def read_adapters(folders: Mapping[str, Path], model: nn.Module) -> dict[str, Adapter]:
    """Reads and checks each adapter.

    The model needs no weights yet, so a bad adapter is refused before they are loaded.
    """
    adapters = {}
    for name, folder in folders.items():
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise CheckpointError(
                f"{name!r:.80} cannot name a LoRA adapter: use up to 64 letters, digits, "
                "'_', '.' and '-', and begin with neither of the last two"
            )
        try:
            adapters[name] = read_adapter(Path(folder).expanduser(), model)
        except (CheckpointError, OSError) as error:
            raise CheckpointError(f"LoRA adapter {name!r}: {error}") from error
    return adapters


def read_adapter(folder: Path, model: nn.Module, max_rank: float = math.inf) -> Adapter:
    weights = find_weights(folder)
    settings = _read_settings(folder / CONFIG)
    if settings["r"] > max_rank:
        raise CheckpointError(f"its rank is {settings['r']}, and --max-lora-rank is {max_rank}")
    targets = targets_of(model, settings)
    if not targets:
        raise CheckpointError(f"{folder / CONFIG} enables no layer that this model has")
    file = TensorFile(weights)
    stored = _stored_names(file, {f"{path}.lora_{half}" for path in targets for half in "AB"})
    rank = settings["r"]
    scale = settings["alpha"] / settings["r"]
    return [
        Factors(
            to.linear,
            to.first_output,
            down=_take(file, stored[f"{path}.lora_A"], (rank, to.linear.in_features), 1),
            up=_take(file, stored[f"{path}.lora_B"], (to.outputs, rank), scale),
        )
        for path, to in targets.items()
    ]


def find_weights(folder: Path) -> Path:
    if not folder.is_dir():
        raise CheckpointError(f"{folder} is not a folder. Give the one that holds {CONFIG}")
    weights = next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)
    if weights and (folder / CONFIG).is_file():
        return weights
    if any((folder / name).exists() for name in PEFT_FILES):
        raise CheckpointError(
            f"{folder} is in PEFT's format. Only the format of VoxCPM's own trainer is read: "
            f"{CONFIG} with {' or '.join(WEIGHTS)}"
        )
    raise CheckpointError(f"{folder} has no {CONFIG if weights else ' or '.join(WEIGHTS)}")


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        given = content.get("lora_config") if isinstance(content, dict) else None
        if not isinstance(given, dict):
            raise ValueError('it has no "lora_config" object')
        for key, value in given.items():
            _check_setting(key, value)
    except (ValueError, OverflowError) as error:
        raise CheckpointError(f"cannot read {path}: {error}") from error
    return DEFAULTS | given


def _check_setting(key: str, value: Any) -> None:
    if key not in DEFAULTS:
        raise ValueError(f"unknown setting {key!r:.40}; there are {', '.join(DEFAULTS)}")
    if key == "r":
        wanted = "a whole number from 1"
        fits = type(value) is int and 0 < value < 2**31
    elif isinstance(DEFAULTS[key], bool):
        wanted = "true or false"
        fits = isinstance(value, bool)
    elif isinstance(DEFAULTS[key], list):
        wanted = "a list of names"
        fits = isinstance(value, list) and all(isinstance(name, str) for name in value)
    else:
        wanted = "a finite number"
        fits = type(value) in (int, float) and math.isfinite(value)
    if not fits:
        raise ValueError(f"{key} must be {wanted}, not {value!r:.40}")


def targets_of(model: nn.Module, settings: dict[str, Any]) -> dict[str, Target]:
    return {path: to for path, to in projections_of(model).items() if _is_target(path, settings)}


def projections_of(model: nn.Module) -> dict[str, Target]:
    """Returns the model's projections by their names in the checkpoint."""
    found = {}
    for path, module in model.named_modules():
        if isinstance(module, FusedLinear):
            first = 0
            for part, outputs in module.parts.items():
                found[f"{path.rpartition('.')[0]}.{part}"] = Target(module, first, outputs)
                first += outputs
        elif isinstance(module, nn.Linear):
            found[path] = Target(module, 0, module.out_features)
    return found


def _is_target(path: str, settings: dict[str, Any]) -> bool:
    parent, _, name = path.rpartition(".")
    if path.startswith(("base_lm.", "residual_lm.")):
        return settings["enable_lm"] and name in settings["target_modules_lm"]
    if path.startswith("feat_decoder.estimator."):
        return settings["enable_dit"] and name in settings["target_modules_dit"]
    return not parent and settings["enable_proj"] and name in settings["target_proj_modules"]


def _stored_names(file: TensorFile, expected: set[str]) -> dict[str, str]:
    """Maps each expected tensor name to the file's, and refuses missing or unused tensors.

    A model that was saved after `torch.compile` has one more part in some of its names.
    """
    stored = {name.replace("._orig_mod.", "."): name for name in file.names}
    if any(".lora_A." in name for name in stored):
        raise CheckpointError(
            f"{file.path} has PEFT's tensor names. Those of VoxCPM's own trainer end in "
            ".lora_A and .lora_B"
        )
    if unused := file.names - {stored.get(name) for name in expected}:
        raise CheckpointError(
            f"{file.path} has tensors that {CONFIG} does not apply to this model: {some_of(unused)}"
        )
    if missing := expected - stored.keys():
        raise CheckpointError(
            f"{file.path} lacks tensors that {CONFIG} calls for: {some_of(missing)}"
        )
    return stored


def _take(file: TensorFile, name: str, shape: tuple[int, int], scale: float) -> Tensor:
    tensor = file.take(name, shape, source=f"the model, with the rank in {CONFIG},")
    if not tensor.is_floating_point():
        raise CheckpointError(f"{file.path}: {name} holds {tensor.dtype}, not floating point")
    scaled = tensor.detach().float() * scale
    # `LoraBatch` relies on this. Of the dtypes that a model runs in, bfloat16 overflows first.
    if not all(abs(float(end)) <= torch.finfo(torch.bfloat16).max for end in scaled.aminmax()):
        raise CheckpointError(f"{file.path}: {name} has non-finite values")
    return scaled
