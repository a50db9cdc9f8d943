"""Cartesia's protocol, for which Pipecat and LiveKit have clients."""
