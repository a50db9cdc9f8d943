"""The vllm-omni host. It is the only part of the package that imports vLLM."""
