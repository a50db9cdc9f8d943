"""Estimates this machine's highest throughput from its measured bandwidth and arithmetic."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from voxcpm2_talker.cli.bench.workload import Arithmetic, Workload
from voxcpm2_talker.kernels.products import packer_for
from voxcpm2_talker.model.config import DTYPES
from voxcpm2_talker.model.linear import Linear
from voxcpm2_talker.model.packing.precision import Precision

READ_BYTES = 512 << 20  # beyond the largest caches
WIDTH = 2048
MIN_SECONDS = 1  # of each measure, so that a busy moment is not mistaken for the limit


@dataclass
class Limit:
    bytes_per_second: float = 0
    flops: float = 0  # the highest of `operations_per_second` in floating point
    operations_per_second: dict[Arithmetic, float] = field(default_factory=dict)

    @torch.inference_mode()
    def measure(self, device: torch.device, workload: Workload) -> None:
        """Measures whatever this workload needs and no earlier one did."""
        self.bytes_per_second = self.bytes_per_second or _bandwidth(device)
        rates = self.operations_per_second
        for arithmetic in {part.arithmetic for part in workload.parts()} - rates.keys():
            rates[arithmetic] = _operations_per_second(device, arithmetic)
        self.flops = max(rate for arithmetic, rate in rates.items() if arithmetic != "int8")

    def audio_per_second(self, workload: Workload, streams: int) -> float:
        """Returns the highest possible throughput for this many streams.

        Decode steps count as all the work, and each of their parts waits for one resource only.
        """
        seconds = sum(
            max(
                part.weight_bytes / self.bytes_per_second,
                streams * part.operations / self.operations_per_second[part.arithmetic],
            )
            for part in workload.parts()
        )
        config = workload.config
        return streams * config.samples_out / config.vae.out_sample_rate / seconds


def _bandwidth(device: torch.device) -> float:
    """Returns the bytes a second at which a weight is multiplied with one row, as in the LMs.

    A plain sum would not prefetch as well.
    """
    linear = _linear(device, "float32", READ_BYTES // (4 * WIDTH))
    x = torch.ones(1, WIDTH, device=device)
    return READ_BYTES / _fastest(lambda: linear(x), device)


def _operations_per_second(device: torch.device, arithmetic: Arithmetic) -> float:
    rows, outputs = (8192, 4 * WIDTH) if device.type == "cuda" else (512, 2 * WIDTH)
    linear = _linear(device, arithmetic, outputs)
    x = torch.randn(rows, WIDTH, device=device, dtype=DTYPES.get(arithmetic, torch.bfloat16))
    return 2 * rows * outputs * WIDTH / _fastest(lambda: linear(x), device)


def _linear(device: torch.device, arithmetic: Arithmetic, outputs: int) -> Linear:
    """Returns a linear layer that is packed as a served model's would be."""
    dtype = DTYPES.get(arithmetic, torch.bfloat16)
    linear = Linear(WIDTH, outputs, bias=False, device=device, dtype=dtype)
    if device.type == "cpu":
        precision: Precision = "int8" if arithmetic == "int8" else "full"
        packer_for(device, None).pack(linear, precision)
    return linear


def _fastest(work: Callable[[], object], device: torch.device) -> float:
    times: list[float] = []
    while len(times) < 10 or sum(times) < MIN_SECONDS:
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - began)
    return min(times)
