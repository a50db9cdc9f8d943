curl http://127.0.0.1:8000/v1/audio/speech -H 'Content-Type: application/json' \
  -d '{"input": "Good morning.", "voice": "onyx"}' -o out.wav
voxcpm2-talker say "Good morning." --model demo --voice onyx -o out.wav
