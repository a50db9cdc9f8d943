"""Starting vllm-omni."""
