"""What both WebSockets share, and vllm-omni's protocol."""
