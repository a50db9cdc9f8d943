"""The engine that runs the talker in this process, without vLLM, and the server around it."""
