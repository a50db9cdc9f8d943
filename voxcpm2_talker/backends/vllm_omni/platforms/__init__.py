"""Platforms that let vLLM and vllm-omni start on a CPU."""
