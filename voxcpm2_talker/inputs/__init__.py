"""Loads a checkpoint, and turns a request into the model's prompt."""
