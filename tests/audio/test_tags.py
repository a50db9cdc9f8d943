"""Every file says that its audio is AI-generated, and no tag is among a wav's samples."""

import io
import struct
import wave

import av
import numpy as np
import pytest
import soundfile

from tests.audio.test_encoders import RATE, TONE, buffered, streamed
from voxcpm2_talker import Speech
from voxcpm2_talker.audio import rf64
from voxcpm2_talker.audio.encoders import CODECS, RAW, Encoding
from voxcpm2_talker.audio.files import FORMATS
from voxcpm2_talker.books.formats.m4b import M4bWriter
from voxcpm2_talker.text.documents.files import document_from_text

TAG = "AI-generated audio. http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"
SPEECH = Speech(audio=TONE, sample_rate=RATE, seed=0, finish_reason="stop")


def comment_of(data):
    with av.open(io.BytesIO(data)) as file:
        tags = file.metadata | file.streams.audio[0].metadata
    return {name.lower(): text for name, text in tags.items()}.get("comment")


@pytest.mark.parametrize("name", CODECS)
def test_a_compressed_reply_is_tagged_whole_or_streamed(name):
    assert comment_of(buffered(Encoding(name, RATE))) == TAG
    assert comment_of(b"".join(streamed(Encoding(name, RATE)))) == TAG


@pytest.mark.parametrize("kind", RAW)
def test_a_whole_wav_has_its_tag_after_its_samples_and_right_sizes(kind):
    odd = TONE[:1001]
    data = buffered(Encoding("wav", RATE, in_wav=kind), odd)
    samples = buffered(Encoding(kind, RATE), odd)
    assert struct.unpack("<4xI32xI", data[:44]) == (len(data) - 8, len(samples))
    assert data[44:].startswith(samples) and len(data) % 2 == 0
    assert comment_of(data) == TAG
    assert len(soundfile.read(io.BytesIO(data))[0]) == len(odd)


def test_a_streamed_wav_is_a_header_of_44_bytes_and_samples():
    assert b"".join(streamed(Encoding("wav", RATE)))[44:] == buffered(Encoding("pcm", RATE))


@pytest.mark.parametrize("ending", [*FORMATS, ".WAV"])
def test_a_saved_file_is_tagged_and_keeps_its_length(tmp_path, ending):
    SPEECH.save(path := tmp_path / f"a{ending}")
    assert comment_of(path.read_bytes()) == TAG
    assert len(soundfile.read(path)[0]) == len(TONE)


def test_a_saved_wav_has_right_sizes_also_as_rf64(tmp_path, monkeypatch):
    SPEECH.save(path := tmp_path / "a.wav")
    data = path.read_bytes()
    assert struct.unpack("<4xI32xI", data[:44]) == (len(data) - 8, 2 * len(TONE))
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(10**9), "<i2")
    monkeypatch.setattr(rf64, "MAX_WAV_BYTES", 100)
    SPEECH.save(path)
    assert np.array_equal(soundfile.read(path, dtype="int16")[0], samples)
    assert path.read_bytes().startswith(b"RF64") and comment_of(path.read_bytes()) == TAG


def test_an_audiobook_is_tagged():
    writer = M4bWriter(file := io.BytesIO(), RATE, document_from_text("One.", False, None))
    writer.write(TONE)
    writer.close()
    assert comment_of(file.getvalue()) == TAG
