"""Turns a recording of up to an hour into a voice's clip, or into the clips of a training set.

A recording is decoded twice and never held whole: once to measure every frame, and once more to
cut out the stretches that were chosen. Nothing here imports torch.
"""
