voxcpm2-talker say "Hello, the next train leaves platform four at ten fifteen." \
  --model demo --instructions "low voice" -o out.wav
