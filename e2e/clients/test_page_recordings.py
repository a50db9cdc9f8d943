"""The page's way from a recording to a clip."""

import base64
import io
import re
import threading

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from e2e.ear import pitch
from e2e.page import (
    MARKUP,
    TIMEOUT_SECONDS,
    VOICES,
    alert,
    as_file,
    press,
    saved_voices,
    speak,
    upload,
    visit,
)
from e2e.voices import voice_of
from tests.sounds import hiss, speech, written

RATE = 16_000
DEMO_CLIP_SECONDS = 10
UPLOAD_WITH_A_TYPO = """async () => {
  const body = new FormData();
  body.set("audio_sample", document.getElementById("file").files[0]);
  body.set("preview", true);
  body.set("denoize", true);
  return (await fetch("v1/audio/voices", { method: "POST", body })).headers.get("X-Ignored-Fields");
}"""


def test_a_recording_that_cannot_be_used_gets_plain_words_and_is_not_saved(page, relay, demo):
    visit(page, relay.url)
    page.get_by_role("radio", name="Upload").check()
    press(page, "Speak")
    expect(alert(page)).to_have_text("Choose a clip first.")
    messages = {
        b"": "That recording is empty.",
        b"no audio": "That file is not audio that can be read. Try wav, mp3, m4a or flac.",
        written(hiss(RATE, 9), RATE): "The recording holds no speech, so it has no voice to clone.",
    }
    for content, message in messages.items():
        upload(page, as_file(content))
        expect(page.get_by_label("Clip of a voice")).to_have_accessible_description(message)
    page.get_by_label("Save as").fill("Hiss")
    with page.expect_response(lambda response: response.request.method == "POST"):
        press(page, "Save voice")
    expect(alert(page)).to_contain_text("no speech")
    assert "Hiss" not in saved_voices(demo)


@pytest.mark.parametrize(("seconds", "length"), [(30, "0:30"), (75, "1:15")])
def test_a_long_recording_is_cut_for_the_model_and_saved(page, relay, demo, seconds, length):
    samples = np.pad(speech(RATE, 25), ((seconds - 25) * RATE, 0))
    visit(page, relay.url)
    upload(page, as_file(written(samples, RATE)))
    note = page.locator("#clip-note")
    expect(note).to_contain_text(f"of this {length} recording")
    minutes, start = re.search(r"from (\d+):(\d+)", note.inner_text()).groups()
    assert 60 * int(minutes) + int(start) >= seconds - 26

    assert voice_of(pitch(speak(page))) == "low"
    sent = io.BytesIO(base64.b64decode(relay.requests[-1]["ref_audio"].partition(",")[2]))
    clip, _ = soundfile.read(sent)
    assert 1 <= len(clip) / RATE <= DEMO_CLIP_SECONDS

    page.get_by_label("Save as").fill("Long")
    press(page, "Save voice")
    expect(page.locator("#status")).to_contain_text("Saved")
    stored = demo.http.get(f"{VOICES}/long/audio").content
    demo.http.delete(f"{VOICES}/long").raise_for_status()
    assert np.array_equal(soundfile.read(io.BytesIO(stored))[0], clip)


def test_noise_gets_a_remark_and_its_removal_shows_progress_and_can_be_cancelled(page, relay):
    note, denoise = page.locator("#clip-note"), page.get_by_label("Denoise")
    page.set_viewport_size({"width": 320, "height": 568})
    visit(page, relay.url)
    upload(page, as_file(written(speech(RATE, 6) + hiss(RATE, 6, level=0.02), RATE)))
    expect(note).to_have_text("Using the whole recording, 6.0 s.")
    expect(page.get_by_role("listitem")).to_contain_text("noisy")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert page.evaluate(UPLOAD_WITH_A_TYPO) == "denoize"

    is_cancelled = threading.Event()
    relay.intercept = lambda path, body: is_cancelled.wait(TIMEOUT_SECONDS) and (500, {})
    denoise.check()
    expect(page.get_by_role("progressbar", name="Finding the speech…")).to_be_visible()
    with page.expect_event("requestfailed"):
        press(page, "Cancel")
    is_cancelled.set()
    expect(denoise).to_be_focused()
    expect(alert(page)).to_have_count(0)

    relay.intercept = lambda path, body: None
    speak(page)
    expect(note).to_contain_text("Noise was removed.")


def test_transcribing_fills_in_the_transcript_as_text(page, relay):
    """The relay answers for Whisper, which e2e/test_recordings.py runs."""
    switch = b'name="transcribe"\r\n\r\ntrue'
    relay.intercept = lambda path, body: switch in body and (200, {"ref_text": MARKUP})
    visit(page, relay.url)
    upload(page)
    press(page, "Transcribe")
    expect(page.get_by_label("Transcript")).to_have_value(MARKUP)
    expect(page.get_by_role("button", name="Transcribe", exact=True)).to_be_focused()
