"""vllm-omni without a server."""
