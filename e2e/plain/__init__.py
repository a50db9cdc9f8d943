"""Plain `vllm serve`, without the gateway. A folder for each server, since idle ones use CPU."""
