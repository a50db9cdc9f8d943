"""Voices and rates from tags, in Python and in a book on a server."""

import numpy as np
import pytest
import soundfile

from tests.oracle import LOW, assert_same_audio
from tests.server.echo import EchoClient
from voxcpm2_talker import Book, Engine, RequestError


def test_a_rate_changes_the_audio_and_the_subtitles_and_remakes_no_part(serve, tmp_path):
    def record(rate):
        book = Book(f'One. <prosody rate="{rate}">Two.</prosody> <voice name="onyx">Six.</voice>')
        subtitles = tmp_path / "book.srt"
        made = book.record(path, url, voice="alloy", seed=1, loudness=None, subtitles=subtitles)
        return made.made, soundfile.info(path).duration, subtitles.read_text()

    url = serve(EchoClient())
    path = tmp_path / "book.wav"
    made, seconds, cues = record("200%")
    assert made == (1, 2, 3) and seconds == pytest.approx(0.4, abs=0.01)
    assert "00:00:00,160 --> 00:00:00,240\nTwo." in cues
    made, seconds, cues = record("x-slow")
    assert made == () and seconds == pytest.approx(0.64, abs=0.01)
    assert "00:00:00,160 --> 00:00:00,480\nTwo." in cues


def test_the_engine_speaks_a_tagged_voice_as_it_speaks_the_requests():
    options = {"inference_timesteps": 2, "seed": 1}
    text = '<speak><voice name="low">Gate <sub alias="one">1</sub>.</voice></speak>'
    with Engine("demo", device="cpu", max_batch_size=2, voices={"low": LOW}) as demo:
        wanted = demo.speak("Gate one.", voice="low", **options).audio
        assert_same_audio(demo.speak(text, **options).audio, wanted)
        chunks = [chunk.audio for chunk in demo.stream(text, **options)]
        assert_same_audio(np.concatenate(chunks), wanted)
        with pytest.raises(RequestError, match="unknown voice 'nobody'"):
            demo.speak('One. <voice name="nobody">Two.</voice>')


def test_the_server_does_not_read_a_books_words_as_tags(serve, tmp_path):
    url = serve(engine := EchoClient())
    Book("The `<p>` tag.", markdown=True).record(tmp_path / "a.wav", url, voice="alloy")
    assert engine.texts == ["The <p> tag."]
