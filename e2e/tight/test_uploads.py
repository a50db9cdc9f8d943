"""Saving a voice through `serve`."""

import numpy as np
import pytest

from tests.oracle import LOW, assert_same_audio
from tests.sounds import browser_webm, nan_wav, phone_m4a, recorded, speech, written

HI = {"text": "Hi", "seed": 0, "max_new_tokens": 3}


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (LOW.read_bytes, "audio/wave"),
        (LOW.read_bytes, "text/plain"),
        (phone_m4a, "audio/x-m4a"),
        (browser_webm, "audio/webm;codecs=opus"),
        (lambda: recorded("flac", "flac", live=True), "audio/flac"),
    ],
)
def test_a_clip_in_any_form_and_of_any_declared_type(tight, solo, make, kind):
    tight.upload("Émile 声", clip := make(), kind, ref_text="Café. ").raise_for_status()
    want = solo(HI | {"ref_audio": clip, "ref_text": "Café."}, among_others=False)
    assert_same_audio(tight.speak(**HI, voice="Émile 声"), want)


@pytest.mark.parametrize(
    ("clip", "fields", "cause"),
    [
        (b"not audio", {}, "audio_sample cannot be decoded"),
        (nan_wav(), {}, "NaN"),
        (written(speech(8000, 0.9), 8000), {}, "at least 1 second"),
        (written(np.zeros(70 * 8000), 8000, "FLAC"), {}, "no speech"),
        (LOW.read_bytes(), {"consent": "y" * 300}, "231 characters"),
        (LOW.read_bytes(), {"consent": "y\nERROR forged"}, "control characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_leaves_the_saved_voice_as_it_was(tight, solo, clip, fields, cause):
    tight.upload("kept", LOW.read_bytes()).raise_for_status()
    response = tight.upload("kept", clip, **fields)
    assert response.status_code == 400 and cause in response.text
    assert_same_audio(tight.speak(**HI, voice="kept"), solo(HI | {"ref_audio": LOW}))


def test_a_transcript_sent_as_a_file_is_not_dropped_in_silence(tight):
    files = {"audio_sample": LOW.read_bytes(), "ref_text": b"Words."}
    response = tight.http.post("/v1/audio/voices", data={"name": "a", "consent": "b"}, files=files)
    assert response.status_code == 400 and "ref_text" in response.text


def test_an_embedding_is_refused(tight):
    form = {"name": "numbers", "consent": "test", "speaker_embedding": "[0.1]"}
    response = tight.http.post("/v1/audio/voices", data=form)
    assert response.status_code == 400 and "upload audio_sample" in response.text


@pytest.mark.parametrize(
    "name", ["../outside", "..\\outside", "..", "%2e%2e%2foutside", "~outside"]
)
def test_a_name_never_becomes_a_path(tight, name):
    folder = tight.log_path.parent
    before = set(folder.rglob("*"))
    response = tight.upload(name, LOW.read_bytes(), consent="../../outside")
    added = set(folder.rglob("*")) - before
    assert response.status_code in (200, 400)
    assert [path.parent for path in added] == [folder / "voices"] * response.is_success
    assert "unknown voice" in tight.post("Hi", voice=str(LOW)).text
