"""Activation functions on one vector, since the C library's take one value at a time."""

import math

from voxcpm2_talker.kernels.cpu.jit import Array, inline
from voxcpm2_talker.kernels.cpu.vectors import (
    Vector,
    at_least,
    at_most,
    full,
    nearest,
    power_of_two,
    rounded,
)

# Taylor series, highest power first: of 2^x, and of sin(pi x) / x in x^2, both for |x| <= 1/2.
POWER = tuple(math.log(2) ** n / math.factorial(n) for n in range(6, -1, -1))
SINE = tuple(math.pi**n / math.factorial(n) * (-1) ** (n // 2) for n in range(11, 0, -2))
MAX_TWOS = 100  # keeps what is made from a power clear of denormals, which are slow
TWOS_IN_E = math.log2(math.e)


@inline
def _polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    value = full(coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@inline
def exp(x: Vector) -> Vector:
    twos = at_most(at_least(x * TWOS_IN_E, -MAX_TWOS), MAX_TWOS)
    whole = nearest(twos)
    return power_of_two(whole) * _polynomial(POWER, twos - whole)


@inline
def gated(gate_input: Vector, up: Vector, like: Array) -> Vector:
    """Returns SiLU of `gate_input` times `up`, rounded in between as torch does."""
    return rounded(gate_input / (1 + exp(0 - gate_input)), like) * up


@inline
def snaked(x: Vector, alpha: Vector) -> Vector:
    turns = alpha * x * (1 / math.pi)
    near = turns - nearest(turns)
    sine = near * _polynomial(SINE, near * near)
    return x + sine * sine * (1 / (alpha + 1e-9))  # a loop over time then divides only once
