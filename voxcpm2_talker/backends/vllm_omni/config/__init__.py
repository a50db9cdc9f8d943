"""What vLLM needs to accept the checkpoint and our settings, and the settings that we refuse."""
