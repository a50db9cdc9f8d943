from livekit.plugins import cartesia

tts = cartesia.TTS(base_url="http://127.0.0.1:8000", api_key="none", voice="onyx")
