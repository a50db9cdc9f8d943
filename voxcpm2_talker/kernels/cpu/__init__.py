"""Numba kernels. Each makes one pass over memory where torch makes several, on one thread."""
