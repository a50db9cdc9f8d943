"""Every form of a clip is decoded to the same speech, and a bad one is refused by its cause."""

import gc
import io
import os
import tracemalloc
from functools import partial
from http.server import BaseHTTPRequestHandler

import av
import numpy as np
import psutil
import pytest
import soundfile

from tests.loopback import serving
from tests.oracle import LOW
from tests.sounds import browser_webm, phone_m4a, recorded, speech, written
from voxcpm2_talker import RequestError
from voxcpm2_talker.audio.clips import read_at_own_rate, read_clip
from voxcpm2_talker.audio.decoder import decode

FORMS = {
    "8-bit wav": lambda: written(speech(22_050), 22_050, subtype="PCM_U8"),
    "24-bit 5.1 wav": lambda: written(np.stack([speech(96_000)] * 6, 1), 96_000, "WAVEX", "PCM_24"),
    "32-bit wav": lambda: written(speech(192_000), 192_000, subtype="PCM_32"),
    "double wav": lambda: written(speech(11_025), 11_025, subtype="DOUBLE"),
    "3-channel wav": lambda: written(np.stack([speech(16_000)] * 3, 1), 16_000),
    "adpcm wav": lambda: written(speech(16_000), 16_000, subtype="IMA_ADPCM"),
    "wav cut in mid-sample": lambda: written(speech(16_000), 16_000, subtype="PCM_24")[:-1],
    **{
        kind.lower(): partial(written, speech(16_000), 16_000, kind)
        for kind in ("AIFF", "AU", "CAF", "NIST", "RF64", "W64")
    },
    "telephone wav": lambda: written(speech(8_000), 8_000, subtype="ULAW"),
    "wav from a pipe": lambda: recorded("wav", "pcm_s16le", live=True),
    "flac": lambda: written(speech(44_100), 44_100, "FLAC"),
    "flac from a pipe": lambda: recorded("flac", "flac", live=True),
    "mp3": lambda: recorded("mp3", "libmp3lame", 44_100, "stereo"),
    "vorbis": lambda: written(speech(32_000), 32_000, "OGG"),
    "opus voice note": lambda: recorded("ogg", "libopus", live=True),
    "m4a": phone_m4a,
    "stereo m4a": lambda: phone_m4a(layout="stereo"),
    "lossless m4a": lambda: recorded("ipod", "alac"),
    "mp4 in fragments": lambda: recorded("mp4", "aac", live=True, movflags="empty_moov"),
    "bare aac": lambda: recorded("adts", "aac"),
    "webm": browser_webm,
    "stereo webm": lambda: browser_webm(layout="stereo"),
}


def assert_is_the_speech(got):
    """Lossy codecs add a little silence in front, so the best alignment counts."""
    want = speech(16_000)
    assert -0.01 <= (len(got) - len(want)) / 16_000 < 0.1
    padded = np.pad(got, (0, 200))
    match = np.correlate(padded, want).max()
    assert match / np.linalg.norm(got) / np.linalg.norm(want) > 0.95
    assert match / np.square(want).sum() == pytest.approx(1, abs=0.1), "the loudness"


@pytest.mark.parametrize("form", FORMS)
def test_each_form_under_a_wrong_name(tmp_path, form):
    for name in ("clip.mp3", "clip.raw", "clip"):
        (tmp_path / name).write_bytes(FORMS[form]())
        assert_is_the_speech(read_clip(tmp_path / name, 16_000))


def test_a_clip_from_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, phone_m4a())
    os.close(writer)
    assert_is_the_speech(read_clip(f"/dev/fd/{reader}", 16_000))
    os.close(reader)


@pytest.mark.parametrize(
    "make",
    [
        lambda: written(speech(8_000, 600), 8_000, "FLAC"),
        lambda: recorded("matroska", "flac", 8_000, seconds=600),
    ],
    ids=["flac", "matroska"],
)
def test_a_long_clip_is_refused_without_being_read_whole(make):
    file = io.BytesIO(data := make())
    with pytest.raises(RequestError, match="limit of 60 seconds"):
        decode(file)
    assert file.tell() < len(data) / 4


ONCE = len(speech(16_000)) / 16_000


def mp3(**options):
    return recorded("mp3", "libmp3lame", 44_100, **options)


def cover(size):
    """An ID3 tag with a picture, in whose bytes a parser finds false frames."""
    picture = b"\0image/jpeg\0\3\0" + np.random.default_rng(0).bytes(size)
    frame = b"APIC" + len(picture).to_bytes(4) + b"\0\0" + picture
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame


def mp3_of_varying_rate():
    """With no header that counts its frames, and a first frame that is far above the mean."""
    loud, lean = (
        recorded("mp3", "libmp3lame", 44_100, seconds=seconds, live=True, bit_rate=bits)
        for seconds, bits in ((ONCE, 320_000), (2 * ONCE, 48_000))
    )
    return loud + lean


@pytest.mark.parametrize(
    "make",
    [
        lambda: mp3() * 3,
        lambda: mp3(id3v2_version="0") * 3,
        lambda: (cover(30_000) + mp3(id3v2_version="0")) * 3,
        lambda: mp3(seconds=3 * ONCE) + bytes(3000),
        mp3_of_varying_rate,
    ],
    ids=["joined", "joined without tags", "joined with covers", "padded", "from a pipe"],
)
def test_an_mp3_is_read_to_its_end(make):
    got, once = read_clip(make(), 16_000), len(speech(16_000))
    assert 0 <= len(got) - 3 * once < 0.2 * 16_000
    assert_is_the_speech(got[-once - 1200 :])


def test_a_tag_in_another_encoding_does_no_harm():
    wav, title = written(speech(16_000), 16_000), b"INFOINAM\6\0\0\0Caf\xe9s\0"
    tagged = wav[:36] + b"LIST" + len(title).to_bytes(4, "little") + title + wav[36:]
    assert_is_the_speech(read_clip(tagged, 16_000))


@pytest.mark.parametrize("as_given", [lambda *clip: clip, written], ids=["samples", "file"])
def test_of_channels_in_opposite_phase_the_loudest_is_used(as_given):
    voice = speech(16_000)
    assert_is_the_speech(read_clip(as_given(np.stack([-0.9 * voice, voice], 1), 16_000), 16_000))
    one_side = as_given(np.stack([0 * voice, voice], 1), 16_000)
    assert_is_the_speech(2 * read_clip(one_side, 16_000))


def test_a_wide_clip_is_mixed_down_as_it_is_decoded():
    file, frames = io.BytesIO(), 60 * 192_000
    with soundfile.SoundFile(file, "w", 192_000, 8, format="FLAC") as sound:
        for second in range(60):
            sound.write(np.full((192_000, 8), second % 2 / 4, np.float32))
    tracemalloc.start()
    assert len(read_clip(file.getvalue(), 16_000)) == 60 * 16_000
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * 4 * frames, "one channel of floats, and the result"


def silent_film():
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", 1, width=16, height=16)
        container.mux(stream.encode(av.VideoFrame(16, 16, "yuv420p")))
        container.mux(stream.encode(None))
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "cannot be decoded"),
        (lambda: b"<html>Not found</html>", "cannot be decoded"),
        (lambda: phone_m4a()[:5000], "cannot be decoded"),
        (lambda: written(np.empty(0), 16_000), "no samples"),
        (lambda: recorded("matroska", "flac", 384_000), "384000 Hz"),
        (silent_film, "no audio track"),
        (lambda: written(np.zeros(48_000), 16_000), "is silent"),
        (lambda: written(np.resize([0.1, 0.1 + 2**-15], 48_000), 16_000), "is silent"),
        (lambda: mp3() + recorded("mp3", "libmp3lame", 22_050), "changes its sample rate"),
    ],
)
def test_a_bad_file_names_its_cause(make, cause):
    with pytest.raises(RequestError, match=cause):
        read_clip(make(), 16_000)


def test_a_playlist_opens_nothing_that_it_names(tmp_path, monkeypatch):
    class Host(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    asked = []
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(LOW.read_bytes())
    with serving(Host) as url:
        hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}/a.aac\n#EXT-X-ENDLIST\n"
        for playlist in (hls, "ffconcat version 1.0\nfile private.wav\n"):
            with pytest.raises(RequestError, match="cannot be decoded"):
                read_clip(playlist.encode(), 16_000)
    assert not asked


def test_reading_a_clip_leaves_no_thread_behind():
    read_at_own_rate(LOW)
    gc.collect()
    gc.disable()
    try:
        before = {thread.id for thread in psutil.Process().threads()}
        read_at_own_rate(LOW)
        assert {thread.id for thread in psutil.Process().threads()} <= before
    finally:
        gc.enable()


def filled(data):
    """Returns a buffer as `soundfile.write` leaves it, with its position at the end."""
    buffer = io.BytesIO()
    buffer.write(data)
    return buffer


@pytest.mark.parametrize(
    "form",
    [
        lambda x: (np.round(x * 32768).astype(np.int16), 16_000),
        lambda x: (x[None], 16_000),
        lambda x: (np.stack([x, x]), 16_000),
        lambda x: filled(written(x, 16_000)),
    ],
)
def test_a_clip_is_read_as_python_programs_hold_it(form):
    want = speech(16_000)
    clip = form(want)
    for _ in range(2):
        np.testing.assert_allclose(read_clip(clip, 16_000), want, atol=1e-4)


def test_floats_on_the_scale_of_int16_are_refused():
    loud = speech(16_000) * 32767
    for clip in (loud, 16_000), written(loud, 16_000, subtype="FLOAT"):
        with pytest.raises(RequestError, match="floats must be from -1 to 1"):
            read_clip(clip, 16_000)
    assert read_clip((loud / np.abs(loud).max() * 1.5, 16_000), 16_000).max() > 1
