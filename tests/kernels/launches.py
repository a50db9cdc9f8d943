"""Notes each kernel launch in the form that decides which build of the kernel it needs."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from voxcpm2_talker.kernels.cuda import (
    attention,
    common,
    dit_products,
    paged,
    pointwise,
    vae,
    vae_products,
)

MODULES = attention, dit_products, paged, pointwise, vae, vae_products
TYPES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.int64: "i64", torch.int32: "i32"}


def _describe(value, is_specialised):
    """Returns an argument's type and alignment, for either of which Triton may build anew."""
    if isinstance(value, torch.Tensor):
        offset = value.storage_offset() * value.itemsize
        return f"*{TYPES[value.dtype]}", is_specialised and offset % 16 == 0
    if isinstance(value, int):
        assert not is_specialised, "a value of 1, or a multiple of 16, would compile again"
        return "i32", False
    return ("constexpr" if value is None else "fp32"), False


def build_of(kernel, args, constants):
    """Returns (kernel, ((name, type, is aligned), ...), ((constant, value), ...))."""
    exempt = getattr(kernel, "do_not_specialize", None)
    exempt = (kernel.kwargs.get("do_not_specialize") if exempt is None else exempt) or ()
    pairs = zip(kernel.arg_names, args, strict=False)
    arguments = tuple((name, *_describe(value, name not in exempt)) for name, value in pairs)
    return kernel, arguments, tuple(constants.items())


@contextmanager
def noting_builds(run):
    builds = set()

    def launch(kernel, grid, *args, **constants):
        builds.add(build_of(kernel, args, constants))
        if run:
            common.launch(kernel, grid, *args, **constants)

    with ExitStack() as patches:
        for module in MODULES:
            patches.enter_context(patch.object(module, "launch", launch))
        yield builds
