"""The protocols. Each parses messages into a `SynthesisSession`, and writes out its events."""
