"""Encoding, chunk by chunk."""

import io
import subprocess
import sys
import wave

import av
import numpy as np
import pytest
import soundfile
import soxr

from voxcpm2_talker.audio.encoders import (
    MEDIA_TYPES,
    OPUS_RATES,
    RAW,
    Encoder,
    Encoding,
    Pipe,
    _wav_header,
)
from voxcpm2_talker.audio.limits import OUTPUT_RATES as RATES
from voxcpm2_talker.errors import RequestError

RATE, PATCH, HERTZ = 48_000, 7680, 220
TONE = (0.5 * np.sin(2 * np.pi * HERTZ * np.arange(10 * PATCH) / RATE)).astype(np.float32)
CONTAINERS = [name for name in MEDIA_TYPES if name not in RAW]


def streamed(encoding, samples=TONE, size=PATCH):
    """The bytes that each chunk lets out, and then those of the ending."""
    encoder, parts = Encoder(pipe := Pipe(), encoding), []
    for start in range(0, len(samples), size):
        encoder.write(samples[start : start + size])
        parts.append(pipe.drain())
    encoder.close()
    return [*parts, pipe.drain()]


def buffered(encoding, samples=TONE):
    encoder = Encoder(file := io.BytesIO(), encoding)
    encoder.write(samples)
    encoder.close()
    return file.getvalue()


def from_pcm(parts):
    return np.frombuffer(b"".join(parts), "<i2") / 32768


def decoded(data):
    with av.open(io.BytesIO(data)) as container:
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return samples / (32768 if samples.dtype == np.int16 else 1), frames[0].sample_rate


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples, 8 * rate)).argmax() / 8


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize(
    ("name", "rate"), [(n, r) for n in CONTAINERS for r in (OPUS_RATES if n == "opus" else RATES)]
)
def test_each_format_at_each_rate_decodes_to_the_tone(name, rate, is_streamed):
    encoding = Encoding(name, rate)
    tone = soxr.resample(TONE, RATE, rate)
    data = b"".join(streamed(encoding, tone)) if is_streamed else buffered(encoding, tone)
    samples, found = decoded(data)
    assert found == (48_000 if name == "opus" else rate)
    padding = 2304 / rate if name in ("mp3", "aac") else 0
    assert -1e-3 <= len(samples) / found - 1.6 <= padding + 1e-3
    assert pitch(samples, found) == pytest.approx(HERTZ, abs=1)
    assert samples[found // 2 : found].std() == pytest.approx(TONE.std(), rel=0.1)


@pytest.mark.parametrize(("name", "theirs"), [("mulaw",) * 2, ("alaw",) * 2, ("f32", "f32le")])
def test_ffmpeg_reads_every_level_of_bare_samples_and_of_their_wav(name, theirs):
    ramp = np.linspace(-1, 1, 1 << 16, dtype=np.float32)
    bare = buffered(Encoding(name, RATE), ramp)
    with av.open(io.BytesIO(bare), format=theirs) as container:
        got = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    got = got / (32768 if got.dtype == np.int16 else 1)
    assert (np.abs(got - ramp) <= np.abs(ramp) / 30 + 5e-4).all()
    in_wav, rate = decoded(buffered(Encoding("wav", RATE, in_wav=name), ramp))
    assert np.array_equal(in_wav, got) and rate == RATE


@pytest.mark.parametrize("name", MEDIA_TYPES)
def test_every_patch_lets_bytes_out(name):
    assert all(
        len(part) > 100 for part in streamed(Encoding(name, 24_000), TONE[::2], PATCH // 2)[1:-1]
    )


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "opus"])
def test_a_buffered_file_states_its_length(name):
    assert soundfile.info(io.BytesIO(buffered(Encoding(name, RATE)))).frames == len(TONE)


def test_wav_sizes():
    with wave.open(io.BytesIO(buffered(Encoding("wav", 8000), TONE[::6]))) as file:
        assert (file.getnframes(), file.getframerate()) == (len(TONE) // 6, 8000)
    assert _wav_header(Encoding("wav", RATE), 5 << 30) == streamed(Encoding("wav", RATE))[0][:44]


def test_16_bit_samples_pass_unchanged_and_louder_ones_do_not_wrap():
    pcm = np.arange(-32768, 32768).astype("<i2")
    assert buffered(Encoding("pcm", RATE), pcm / 32768) == pcm.tobytes()
    assert list(from_pcm([buffered(Encoding("pcm", RATE), np.array([-2, 2]))]).round()) == [-1, 1]


@pytest.mark.parametrize("name", MEDIA_TYPES)
def test_a_few_samples_and_empty_chunks_are_encoded(name):
    encoder = Encoder(pipe := Pipe(), Encoding(name, 8000))
    for samples in (TONE[:0], TONE[:20], TONE[:0]):
        encoder.write(samples)
    encoder.close()
    assert pipe.drain()


@pytest.mark.parametrize(("name", "rate"), [("wav", 12_345), ("opus", 44_100)])
def test_a_rate_that_the_format_lacks_is_refused(name, rate):
    with pytest.raises(RequestError, match=f"sample_rate={rate} is not supported for {name}"):
        Encoding(name, rate)


def test_the_libraries_are_imported_only_when_used():
    code = "import sys, voxcpm2_talker.audio.encoders; assert not {'av', 'soxr'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
