"""What runs in vllm-omni's API process."""
