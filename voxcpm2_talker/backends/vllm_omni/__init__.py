"""The vllm-omni backend, which is the only part of the package that imports vLLM."""
