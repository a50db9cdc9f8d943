"""What `serve` puts in front of vllm-omni's routes, as ASGI middleware."""

from voxcpm2_talker.gateway.app import Gateway

__all__ = ["Gateway"]
