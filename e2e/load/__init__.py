"""Load, soak and scaling runs. Each starts a server of its own, or takes a URL."""
