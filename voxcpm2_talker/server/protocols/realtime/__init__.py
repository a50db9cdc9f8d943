"""OpenAI's Realtime API, as text to speech."""
