from voxcpm2_talker import Engine

engine = Engine("demo")  # or "openbmb/VoxCPM2"
engine.speak("hello world", seed=1).save("hello.wav")
for chunk in engine.stream("four two"):
    print(chunk.seconds)  # chunk.audio is 160 ms of float32 samples at 48 kHz
