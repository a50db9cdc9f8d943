"""The kernels of both devices. Without a GPU, Triton interprets them and compiles them."""
