curl http://127.0.0.1:8000/v1/audio/speech -H 'Content-Type: application/json' \
  -d '{"input": "Good evening.", "extra_params": {"lora": "anna"}}' -o anna.wav
