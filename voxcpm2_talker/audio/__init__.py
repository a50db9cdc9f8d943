"""Reads clips and writes speech.

soundfile, soxr and PyAV are imported where they are used, so that the engine can speak on a
machine that has only torch and transformers.
"""
