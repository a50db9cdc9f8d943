"""The production talker under recorded graphs, driven by random lifecycle events."""
