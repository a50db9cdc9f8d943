"""Triton versions of `model/ops.py`, for a GPU. Only `install` may be imported without Triton."""
