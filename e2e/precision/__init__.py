"""Dtypes, quantization and presets, end to end. Each file starts what it needs."""
