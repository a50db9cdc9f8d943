from cartesia import Cartesia

client = Cartesia(
    base_url="http://127.0.0.1:8000", websocket_base_url="ws://127.0.0.1:8000", api_key="none"
)
with client.tts.websocket_connect() as socket:
    turn = socket.context(
        model_id="sonic-3",
        voice={"mode": "id", "id": "onyx"},
        output_format={"container": "raw", "encoding": "pcm_mulaw", "sample_rate": 8000},
    )
    for text in ("Good mor", "ning, please ", "wait here."):
        turn.push(text)
    turn.no_more_inputs()
    audio = b"".join(event.audio for event in turn.receive() if event.type == "chunk")
