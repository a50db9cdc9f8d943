"""Adapters that come and go while a server runs: their folder, and the engine's slots for them."""
