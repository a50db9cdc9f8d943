"""Finds a checkpoint's folder by the model's name, and loads the model from it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from voxcpm2_talker.errors import CheckpointError
from voxcpm2_talker.inputs import hub
from voxcpm2_talker.kernels.products import packer_for
from voxcpm2_talker.machine.device import limit_threads, pick_dtype
from voxcpm2_talker.model.assembly import Fill, assemble, empty_model
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.model.lora_files import read_adapters
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.model.weights import StoredWeights, weight_files
from voxcpm2_talker.presets import Quantization

DEFAULT_MODEL = "openbmb/VoxCPM2"
DEMO_FOLDER = Path(__file__).parents[1] / "demo"
DEMO_WORDS = DEMO_FOLDER / "words.txt"
DEMO_NOTE = f"The demo is a test voice. It knows only the words listed in {DEMO_WORDS}"
HUB_FILES = ["*.json", "tokenizer.model", "model.safetensors", "audiovae.*"]
REMEDY = "Give a folder that holds the model, or try the built-in test voice, named `demo`."


def find_checkpoint(
    model: str | Path, revision: str | None = None, download_dir: str | None = None
) -> Path:
    """Returns the folder for `demo`, a path or a hub id, which is downloaded if need be."""
    if model == "demo":
        return DEMO_FOLDER
    folder = Path(model).expanduser()
    if not folder.is_dir():
        if isinstance(model, Path) or folder.exists() or model.startswith(("/", ".", "~")):
            raise CheckpointError(f"{model} is not a folder. {REMEDY}")
        folder = _download(model, HUB_FILES, revision, download_dir)
    for path in (folder / "config.json", folder / "tokenizer.json", *weight_files(folder)):
        if not path.is_file():
            raise CheckpointError(f"{model} is not a whole VoxCPM2 checkpoint: no {path.name}")
    return folder


def find_config(model: str | Path) -> Path:
    """Returns a folder with the model's config.json. Downloads no other file from the hub."""
    is_path = isinstance(model, Path) or model.startswith(("/", ".", "~")) or Path(model).exists()
    if is_path or model == "demo":
        return find_checkpoint(model)
    return _download(str(model), ["config.json"])


def find_downloaded(repo: str) -> Path | None:
    """Returns a hub model's folder if all of it is in the local cache, or else None."""
    with suppress(ValueError, CheckpointError):
        folder = hub.find_cached(repo)
        return find_checkpoint(folder) if folder else None
    return None


def _download(
    repo: str, files: list[str], revision: str | None = None, download_dir: str | None = None
) -> Path:
    try:
        return hub.download(repo, files, revision, download_dir)
    except Exception as error:  # the hub, its HTTP client and the disk share no base class
        raise CheckpointError(f"cannot download {repo}: {_first_cause(error)}\n{REMEDY}") from error


def _first_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def load_checkpoint(
    folder: Path,
    device: torch.device,
    dtype: torch.dtype | None,
    quantization: Quantization | None = None,
    weights: Callable[[Path, VoxCPM2], Fill] = StoredWeights,
    loras: Mapping[str, Path] | None = None,
) -> VoxCPM2:
    """Returns the model on the device, with its weights and adapters, ready for inference."""
    if device.type == "cpu":
        limit_threads()
    config = read_config(folder)
    model = empty_model(replace(config, dtype=pick_dtype(dtype or config.dtype, device)))
    adapters = read_adapters(loras or {}, model)
    progress = partial(tqdm, desc="Loading weights", unit=" layers", delay=0.5)
    packer = packer_for(device, quantization)
    return assemble(model, weights(folder, model), device, packer, progress, adapters)
