"""`serve --lora`, through the gateway."""

from tests.oracle import HIGH, assert_same_audio
from voxcpm2_talker import Engine

TEXT = "The next train leaves at ten. The flight is now boarding."
# With a cap the segments run one by one, so timing cannot change their batches.
OPTIONS = {"ref_audio": HIGH, "seed": 0, "segment_chars": 30, "max_new_tokens": 200}


def test_each_segment_of_a_long_text_has_the_adapter(demo, lora):
    engine = Engine("demo", device="cpu", loras={"mine": lora})
    want = engine.speak(TEXT, lora="mine", **OPTIONS).audio
    plain = engine.speak(TEXT, **OPTIONS).audio
    assert abs(want[-24_000:] - plain[-24_000:]).max() > 0.01, "the last segment must show it"

    with demo.counting() as gained:
        assert_same_audio(demo.speak(TEXT, lora="mine", **OPTIONS), want)
    assert gained["takes_total.stop"] == 2
    assert_same_audio(demo.stream(TEXT, lora="mine", **OPTIONS), want)
    assert_same_audio(demo.speak(TEXT, **OPTIONS), plain)
