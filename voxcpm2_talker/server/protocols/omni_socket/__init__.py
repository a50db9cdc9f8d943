"""vllm-omni's WebSocket protocol, for text that is still being written."""
