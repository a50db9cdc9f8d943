curl http://127.0.0.1:8000/v1/audio/speech -H 'Content-Type: application/json' -o out.wav -d @- <<END
{"input": "nine one", "seed": 1,
 "ref_audio": "data:audio/wav;base64,$(base64 -w0 voxcpm2_talker/demo/low_voice.wav)"}
END
