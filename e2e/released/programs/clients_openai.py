from openai import OpenAI

client = OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="none")
with client.audio.speech.with_streaming_response.create(
    model="tts-1", voice="alloy", input="Hello world.", extra_body={"seed": 1}
) as response:
    response.stream_to_file("hello.mp3")
