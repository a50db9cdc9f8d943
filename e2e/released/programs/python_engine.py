from voxcpm2_talker import Engine, Request

engine = Engine("demo")
speech = engine.speak("nine one", ref_audio="voxcpm2_talker/demo/low_voice.wav", seed=1)
speech.save("out.flac")

speeches = engine.speak_many(["one", "two", Request("three", cfg_value=1.5)], seed=1)
