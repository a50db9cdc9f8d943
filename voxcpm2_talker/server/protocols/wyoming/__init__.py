"""Wyoming, the protocol of Home Assistant's voices, on a TCP port of its own."""
