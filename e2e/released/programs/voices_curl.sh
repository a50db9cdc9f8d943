curl http://127.0.0.1:8000/v1/audio/voices -F name=low -F consent=yes \
  -F 'ref_text=Good morning, welcome.' \
  -F 'audio_sample=@voxcpm2_talker/demo/low_voice.wav;type=audio/wav'
curl http://127.0.0.1:8000/v1/audio/voices
curl http://127.0.0.1:8000/v1/audio/voices/low/audio -o low.wav
curl -X DELETE http://127.0.0.1:8000/v1/audio/voices/low
