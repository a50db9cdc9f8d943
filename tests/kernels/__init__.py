"""The Triton kernels: in the interpreter or on a GPU, and compiled ahead of time."""
