from pipecat.services.cartesia.tts import CartesiaTTSService

tts = CartesiaTTSService(
    url="ws://127.0.0.1:8000/tts/websocket",
    api_key="none",
    settings=CartesiaTTSService.Settings(voice="onyx"),
)
