"""A stand-in for CUDA-graph capture that runs on a CPU and keeps a graph's rules.

A recording holds operators and the memory that they touched, so Python values are frozen at
capture. Reading a value on the host is refused. Capturing has no effect on memory that existed
before, and a graph's own memory holds garbage between replays. Streams are not modelled.
"""

import math

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

VALUE_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
SEQUENCES = list, tuple


class NotCapturable(RuntimeError):
    pass


def tensors_in(tree):
    """Lists the tensors in an operator's arguments or results, faster than `tree_leaves`."""
    if isinstance(tree, torch.Tensor):
        return [tree]
    if isinstance(tree, SEQUENCES):
        return [tensor for branch in tree for tensor in tensors_in(branch)]
    return tensors_in([*tree.values()]) if isinstance(tree, dict) else []


def aliased(value):
    if isinstance(value, SEQUENCES):
        return type(value)(map(aliased, value))
    return value.detach() if isinstance(value, torch.Tensor) else value


def memory_of(tensor):
    return tensor.untyped_storage().data_ptr()


class RefuseHostAccess(TorchFunctionMode):
    """Refuses calls that reach the host. On CPU tensors they bypass the dispatcher and the tape."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        moves = name == "to" and "cpu" in map(str, filter(is_device, tree_leaves((args, kwargs))))
        if moves or name in ("cpu", "numpy", "tolist", "tensor", "as_tensor", "__array__"):
            raise NotCapturable(f"{name} crosses between host and device")
        return function(*args, **(kwargs or {}))


def is_device(value):
    return isinstance(value, str | torch.device)


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.allocated, self.overwritten = [], {}, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # In inference mode `item`, `to` and their like arrive whole, hiding what they do.
        if operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:
                return operator._op_dk(
                    torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs
                )
        if VALUE_DEPENDENT.intersection(operator.tags):
            raise NotCapturable(f"{operator} waits for a value on the device")
        if operator._schema.is_mutable:
            self._remember(kwargs.get("out", args[0] if args else None))
        result = operator(*args, **kwargs)
        self._record(operator, args, kwargs, result)
        return result

    def _remember(self, written):
        for tensor in tensors_in(written):
            if memory_of(tensor) not in self.allocated:
                self.overwritten.append((tensor.detach(), tensor.clone()))

    def _record(self, operator, args, kwargs, result):
        read = {memory_of(tensor) for tensor in tensors_in((args, kwargs))}
        made = [t.detach() if memory_of(t) not in read else None for t in tensors_in(result)]
        self.allocated |= {memory_of(tensor): tensor for tensor in made if tensor is not None}
        launches = operator._schema.is_mutable or any(tensor is not None for tensor in made)
        if launches and torch.Tag.inplace_view not in operator.tags:
            # Aliases, so that later changes to the tensor objects cannot redirect the graph.
            kwargs = {name: aliased(value) for name, value in kwargs.items()}
            self.calls.append((operator._op, aliased(args), kwargs, made))

    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)
        self.overwritten.clear()

    def scramble(self):
        for tensor in self.allocated.values():
            tensor.fill_(math.nan if tensor.is_floating_point() else 1)

    def play(self):
        for operator, args, kwargs, made in self.calls:
            for target, value in zip(made, tensors_in(operator(*args, **kwargs)), strict=True):
                if target is not None:
                    target.copy_(value)


class Recorder:
    """A stand-in for `CudaCapture` that counts replays."""

    def __init__(self):
        self.captures = self.replays = 0

    @torch.inference_mode()
    def __call__(self, eager):
        tape = Tape()
        try:
            with RefuseHostAccess(), tape:
                eager()
        finally:
            tape.undo()
        tape.scramble()
        self.captures += 1

        @torch.inference_mode()
        def replay():
            self.replays += 1
            tape.play()
            tape.scramble()

        return replay
