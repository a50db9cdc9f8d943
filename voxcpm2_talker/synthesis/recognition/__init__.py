"""Runs Whisper, to transcribe speech and to time its words."""
