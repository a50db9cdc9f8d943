"""The embedded host: the talker inside your own process, with no vLLM."""
