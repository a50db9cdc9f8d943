"""Turns a text into audio events, on any engine. `SynthesisSession` is the only orchestrator."""
