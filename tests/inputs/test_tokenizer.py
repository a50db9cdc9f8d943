"""Text to token ids."""

from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER
from voxcpm2_talker.inputs.tokenizer import LONG_TEXT, Tokenizer


def test_a_long_text_has_the_tokens_of_its_sentences():
    encode = Tokenizer(DEMO_FOLDER).encode
    sentence = "one <s> more <|audio_start|> 我们 word "
    copies = LONG_TEXT // 10
    first = encode(sentence)
    further = encode(sentence * 2)[len(first) :]  # without the mark for the start of a text
    assert encode(sentence * (1 + copies)) == first + further * copies
