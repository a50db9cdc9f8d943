curl http://127.0.0.1:8000/v1/audio/speech -H 'Content-Type: application/json' \
  -d '{"input": "Hello, the next train leaves platform four at ten fifteen."}' -o hello.wav
