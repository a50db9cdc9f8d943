"""OpenAI's speech and voice routes, with vllm-omni's extensions."""
