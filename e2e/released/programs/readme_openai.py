from openai import OpenAI

client = OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="unused")
speech = client.audio.speech.create(model="tts-1", voice="alloy", input="Hello world.")
speech.write_to_file("hello.mp3")
