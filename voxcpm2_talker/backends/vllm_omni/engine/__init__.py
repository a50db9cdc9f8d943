"""What runs in vllm-omni's engine process: the scheduler and the worker."""
