"""VoxCPM2 as functions of tensors. Nothing here knows about requests."""
