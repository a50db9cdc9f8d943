"""Reads the published checkpoint format, one tensor at a time."""

import pickle
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from voxcpm2_talker.errors import CheckpointError
from voxcpm2_talker.model.assembly import VAE
from voxcpm2_talker.model.convolutions import Convolution
from voxcpm2_talker.model.linear import FusedLinear
from voxcpm2_talker.model.voxcpm2 import VoxCPM2

# Speech needs no variance from the encoder, and the config repeats the boundaries.
UNUSED = ("encoder.fc_logvar.", "decoder.sr_bin_boundaries")
MAX_MAPPED_BYTES = 8 << 20  # opening the file again takes longer than reading a small tensor

Shapes = dict[str, tuple[int, ...]]


class TensorFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._mapped_bytes = 0
        self._file: safe_open | None = None
        with self._reading():
            self._pickled = None if path.suffix == ".safetensors" else _unpickle(path)
            self.names = self._list()

    def _list(self) -> set[str]:
        if self._pickled is not None:
            return set(self._pickled)
        with safe_open(self.path, "pt") as file:
            return set(file.keys())

    def require(self, expected: set[str]) -> None:
        unexpected = {name for name in self.names - expected if not name.startswith(UNUSED)}
        for problem, names in (("lacks", expected - self.names), ("has unexpected", unexpected)):
            if names:
                raise CheckpointError(f"{self.path} {problem} tensors: {some_of(names)}")

    def take(self, name: str, shape: tuple[int, ...], source: str = "config.json") -> Tensor:
        with self._reading():
            tensor = self._read(name)
        if tensor.shape != shape:
            raise CheckpointError(
                f"{self.path}: {name} has shape {tuple(tensor.shape)}, but {source} implies {shape}"
            )
        return tensor

    def _read(self, name: str) -> Tensor:
        if self._pickled is not None:
            return self._pickled.pop(name)
        self._file = self._file or safe_open(self.path, "pt")
        tensor: Tensor = self._file.get_tensor(name)
        self._mapped_bytes += tensor.nbytes
        # An open file stays mapped, and its pages would be a second copy of the weights.
        if self._mapped_bytes > MAX_MAPPED_BYTES:
            self._file = None
            self._mapped_bytes = 0
        return tensor

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except pickle.UnpicklingError as error:
            raise CheckpointError(f"{self.path} is not a file of plain tensors") from error
        except (OSError, EOFError, RuntimeError, SafetensorError) as error:
            raise CheckpointError(f"cannot read {self.path}: {error}") from error


def some_of(names: set[str]) -> str:
    return ", ".join(sorted(names)[:5]) + (", ..." if len(names) > 5 else "")


def _unpickle(path: Path) -> dict[str, Tensor]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        tensors = dict(content.get("state_dict", content))
    except (LookupError, ValueError, TypeError, AttributeError, struct.error) as error:
        raise pickle.UnpicklingError from error  # damage shows as any of these
    if not all(isinstance(name, str) and isinstance(t, Tensor) for name, t in tensors.items()):
        raise pickle.UnpicklingError
    return tensors


def weight_files(folder: Path) -> tuple[Path, Path]:
    """Returns the paths of the main network's weights and of the VAE's."""
    vae = folder / "audiovae.safetensors"
    return folder / "model.safetensors", vae if vae.exists() else folder / "audiovae.pth"


class StoredWeights:
    """Fills a model's parameters from a folder, which must hold the right tensors and no others."""

    def __init__(self, folder: Path, model: VoxCPM2) -> None:
        self._model = model
        main, vae = map(TensorFile, weight_files(folder))
        self._sources = {name: _sources(model, name) for name, _ in model.named_parameters()}
        self._files = {name: vae if name.startswith(VAE) else main for name in self._sources}
        for file in (main, vae):
            names = (name for name, holder in self._files.items() if holder is file)
            file.require({part for name in names for part in self._sources[name]})

    def __call__(self, name: str, weight: Tensor) -> None:
        parts = [self._files[name].take(*source) for source in self._sources[name].items()]
        path, _, leaf = name.rpartition(".")
        if isinstance(module := self._model.get_submodule(path), Convolution):
            parts = [module.arrange(leaf, _fold(*parts) if leaf == "weight" else parts[0].float())]
        for target, part in zip(weight.split([len(part) for part in parts]), parts, strict=True):
            target.copy_(part)


def _sources(model: nn.Module, name: str) -> Shapes:
    """Returns the names and shapes of the checkpoint's tensors that make up one parameter."""
    path, _, leaf = name.rpartition(".")
    module = model.get_submodule(path)
    shape = tuple(model.get_parameter(name).shape)
    stored = name.removeprefix(VAE)
    if isinstance(module, FusedLinear):
        parent = path.rpartition(".")[0]
        return {f"{parent}.{part}.weight": (n, shape[1]) for part, n in module.parts.items()}
    if isinstance(module, Convolution):
        shape = module.stored[leaf]
        if leaf == "weight":
            return {f"{stored}_g": (shape[0], 1, 1), f"{stored}_v": shape}
    return {stored: shape}


def _fold(length: Tensor, direction: Tensor) -> Tensor:
    """Folds weight norm's length and direction into one weight."""
    wide = direction.float()
    folded: Tensor = wide * (length / wide.norm(dim=(1, 2), keepdim=True))
    return folded
