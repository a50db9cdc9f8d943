"""From a user's text, clip and options to a prompt, or to an error that names the cause."""

import io
import math

import librosa
import numpy as np
import pytest
import soundfile

from tests.checkpoint import REMOTE_CODE_RAN
from tests.oracle import LOW
from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.audio.clips import read_clip
from voxcpm2_talker.inputs.prompt import PromptBuilder

TONE = 0.5 * np.sin(np.arange(30_001) / 9)


@pytest.fixture(scope="module")
def builder(tiny):
    return PromptBuilder(tiny, max_length=100)


def encoded(samples, rate=16_000, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


@pytest.mark.parametrize("text", ["the end.", " lead", "trail ", "你好", "a 你好世界。", "é 😀"])
def test_tokens_are_the_authors(builder, oracle, text):
    assert builder.tokenizer.encode(text) == oracle.model.text_tokenizer(text)


def test_chinese_words_are_split_and_white_space_is_collapsed(builder):
    assert len(builder.tokenizer.encode("你好世界")) == 4
    assert builder.tokenizer.encode("a \t\r\n b") == builder.tokenizer.encode("a b")


@pytest.mark.parametrize("text", ["<s>Hi", "a</s>", "<|audio_start|>", "x<|ref_audio_end|>"])
def test_control_tokens_in_a_text_are_text(builder, text):
    assert min(builder.tokenizer.encode(text)) > 104


def test_the_checkpoints_remote_code_is_never_run(builder, tiny):
    builder.build(Request("Hi"))
    assert not (tiny / REMOTE_CODE_RAN).exists()


@pytest.mark.parametrize(
    ("options", "patches"),
    [
        ({"text": "ab"}, 6 * 3 + 10),
        ({"text": "ab", "ref_audio": LOW, "ref_text": "not counted "}, 6 * 3 + 10),
        ({"text": "ab", "max_new_tokens": 4}, 4),
        ({"text": "ab", "max_new_tokens": 10**9}, 6 * 3 + 10),
        ({"text": "a" * 38}, 100 - 40),
        ({"text": "a" * 97, "max_new_tokens": 1}, 1),
    ],
)
def test_the_length_cap(builder, options, patches):
    assert builder.build(Request(**options)).max_patches == patches


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"text": ""}, "text is empty"),
        ({"text": " \n\u200b\ufeff"}, "text is empty"),
        ({"text": None}, "text is empty"),
        ({"text": b"bytes"}, "text must be a string"),
        ({"text": "a\ud800"}, "not valid Unicode at character 1"),
        ({"text": "a" * 60}, "the prompt takes 62 and its speech at least 61"),
        ({"text": "a" * 98, "max_new_tokens": 1}, "too long for the context of 100"),
        ({"text": "a" * 5000}, "it has 5000 characters"),
        ({"ref_audio": (np.zeros(16_000 * 20), 16_000)}, "too long for the context"),
        ({"cfg_value": math.nan}, "cfg_value must be a number from 0 to 10"),
        ({"cfg_value": "2"}, "cfg_value"),
        ({"cfg_value": True}, "cfg_value"),
        ({"inference_timesteps": 1}, "inference_timesteps must be a whole number from 2 to 100"),
        ({"inference_timesteps": 2.5}, "inference_timesteps"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"seed": 2**64}, "seed"),
        ({"mode": "clone"}, "mode must be one of"),
        ({"mode": ["reference"]}, "mode must be one of"),
        ({"mode": "reference"}, "needs ref_audio"),
        ({"ref_text": "Words"}, "needs ref_audio"),
        ({"mode": "continuation", "ref_audio": LOW}, "needs ref_text"),
        ({"mode": "continuation", "ref_audio": LOW, "ref_text": "a", "instructions": "b"}, "aloud"),
        ({"ref_audio": "no such file.wav"}, "cannot be read"),
        ({"ref_audio": 5}, "cannot be read"),
        ({"ref_audio": b"not audio"}, "cannot be decoded"),
        ({"ref_audio": b""}, "cannot be decoded"),
        ({"ref_audio": encoded(np.zeros(0))}, "no samples"),
        ({"ref_audio": encoded(TONE * math.nan, subtype="FLOAT")}, "NaN"),
        ({"ref_audio": encoded(np.zeros(8000 * 61), 8000, "FLAC")}, "limit of 60 seconds"),
        ({"ref_audio": encoded(TONE[:9], 1)}, "rate, 1 Hz"),
        ({"ref_audio": (np.zeros(0), 16_000)}, "no samples"),
        ({"ref_audio": (np.zeros(99, np.int64), 16_000)}, "floats from -1 to 1, or int16"),
        ({"ref_audio": (np.zeros((200, 99)), 16_000)}, "has 99 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_cause(builder, options, cause):
    with pytest.raises(RequestError, match=cause):
        builder.build(Request(**{"text": "Hi"} | options))


@pytest.mark.parametrize(
    ("rate", "format", "subtype"),
    [
        (8_000, "WAV", "ULAW"),
        (16_000, "WAV", "PCM_U8"),
        (22_050, "WAV", "PCM_24"),
        (44_100, "FLAC", None),
        (44_100, "MP3", None),
        (48_000, "OGG", "OPUS"),
    ],
)
def test_a_clip_is_read_as_librosa_reads_it(rate, format, subtype):
    tone = np.tile(TONE, 5)
    data = encoded(np.stack([tone, tone / 3], 1), rate, format, subtype)
    want, _ = librosa.load(io.BytesIO(data), sr=16_000)
    rounding = {"MP3": 5e-6, "OGG": 5e-3}.get(format, 1e-6)  # decoders of these may differ
    np.testing.assert_allclose(read_clip(data, 16_000), want, atol=rounding)


@pytest.mark.parametrize(
    "text",
    ["\u200b\u200d", "\ufeff\r\n", "\u3164\u2800", "\ufe0f\u034f", "...", " — ", "。，", "\0"],
)
def test_a_text_with_nothing_to_speak_is_refused(text):
    with pytest.raises(RequestError, match=r"text is empty|nothing to speak"):
        Request(text)


@pytest.mark.parametrize("text", ["7", "%", "€", "好", "क्षि", "🙂", "\u200ba"])
def test_one_sign_is_enough_to_speak(builder, text):
    assert builder.build(Request(text)).max_patches > 10


def test_a_files_mark_and_line_ends_are_not_spoken(builder):
    encode = builder.tokenizer.encode
    assert encode("\ufeffOne.\r\n\r\nTwo.") == encode("One. Two.")


@pytest.mark.parametrize("field", ["text", "ref_text", "instructions"])
def test_a_huge_text_is_refused_before_anything_is_tokenised_or_read(builder, monkeypatch, field):
    monkeypatch.setattr(builder.tokenizer, "encode", None)
    request = Request(**{"text": "Hi", "ref_audio": b"never decoded", field: "word " * 10**5})
    with pytest.raises(RequestError, match=r"500000 characters, and the limit is \d+"):
        builder.build(request)


def test_a_prompt_owns_its_clip(builder):
    samples = TONE[: 2560 * 4].astype(np.float32)
    prompt = builder.build(Request("Hi", ref_audio=(samples, 16_000)))
    samples[:] = 0
    assert prompt.reference.abs().max() > 0.4


@pytest.mark.parametrize(
    ("transcript", "text", "joined"),
    [
        ("hello seven", "four two", "hello seven four two"),
        ("gate 7", "4 more", "gate 7 4 more"),
        ("cafe\u0301", "noir", "cafe\u0301 noir"),
        ("seven\u200f", "\ufefffour", "seven\u200f \ufefffour"),
        ("안녕", "하세요", "안녕 하세요"),
        ("नमस्ते", "दुनिया", "नमस्ते दुनिया"),
        ("seven ", "four", "seven four"),
        ("seven.", "Four", "seven.Four"),
        ("seven", ", four", "seven, four"),
        ("你好", "世界", "你好世界"),
        ("コーヒー", "です", "コーヒーです"),
        ("你好", "Anna", "你好Anna"),
        ("สวัสดี", "ครับ", "สวัสดีครับ"),
    ],
)
def test_a_transcript_never_runs_into_the_text(endless, transcript, text, joined):
    builder = PromptBuilder(endless, 512)
    prompt = builder.build(Request(text, ref_audio=LOW, ref_text=transcript))
    assert prompt.token_ids[~prompt.is_audio][:-1].tolist() == builder.tokenizer.encode(joined)
