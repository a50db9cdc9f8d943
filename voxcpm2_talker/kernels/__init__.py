"""Faster versions of `model/ops.py`. `install` may be imported without their compilers."""
