"""The page in Chromium, behind a proxy with a root path."""

import base64
import json
import re
import threading
import time
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient

from e2e.browser import EAR, INSECURE_HOST, heard
from e2e.ear import pitch
from e2e.page import (
    MARKUP,
    SHORT,
    TIMEOUT_SECONDS,
    VOICES,
    alert,
    download,
    press,
    record,
    speak,
    upload,
    visit,
)
from e2e.server import KEY, ROUTE, from_pcm, wait_for
from e2e.voices import TRANSCRIPT, voice_of
from voxcpm2_talker.inputs.checkpoint import DEMO_WORDS
from voxcpm2_talker.server.page import page as page_app


def audio_of(events):
    fields = [json.loads(event.partition(b"data:")[2]) for event in events]
    return from_pcm(b"".join(base64.b64decode(field.get("audio", "")) for field in fields))


def event(**fields):
    return f"event: {fields['type']}\ndata: {json.dumps(fields)}\n\n".encode()


def play_the_start(page, relay, repeats=1):
    """Lets two and a half events through, waits to hear them, and gives what releases the rest."""
    start, rest = threading.Event(), threading.Event()

    def parts(events):
        events[:-1] *= repeats
        whole, cut = b"".join(events), len(b"".join(events[:2])) + len(events[2]) // 2
        start.wait(TIMEOUT_SECONDS)
        yield whole[:cut]
        rest.wait(TIMEOUT_SECONDS)
        yield whole[cut:]

    relay.parts = parts
    page.add_init_script(EAR)
    visit(page, relay.url, text=None)
    press(page, "Speak")
    page.evaluate("earIsOpen")
    start.set()
    wait_for(lambda: page.evaluate("heard.some(Boolean)"), "sound", TIMEOUT_SECONDS)
    return rest


def figure(page, name):
    return float(page.locator(f"dt:text('{name}') + dd").inner_text().split()[0])


def test_speech_plays_as_it_streams_to_the_sample_and_without_gaps(page, relay):
    began = time.monotonic()
    rest = play_the_start(page, relay, repeats=2)  # more chunks than are scheduled at once
    until_sound = time.monotonic() - began
    expect(page.locator("#status")).to_have_text("Speaking…")
    expect(page.get_by_role("link", name="Download")).to_be_hidden()
    time.sleep(1)
    wait_for(lambda: page.evaluate("!heard.slice(-24000).some(Boolean)"), "the audio to run out")
    rest.set()
    expect(page.locator("#status")).to_contain_text("Done. Playback waited for the server")
    elapsed = time.monotonic() - began

    assert len(relay.events) > 64
    speech, played = audio_of(relay.events), heard(page) / 32768
    name, saved = download(page)
    assert name == "speech.wav"
    assert np.array_equal(saved, speech)
    assert np.array_equal(played[played != 0], speech[speech != 0])
    gaps = np.count_nonzero(np.diff(np.flatnonzero(played) - np.flatnonzero(speech)))
    stalls = re.search(r"once|(\d+) times", page.locator("#status").inner_text())[1] or 1
    assert 1 <= gaps <= int(stalls) < len(relay.events) / 10  # the hold, or a starved browser

    seconds = len(speech) / 48_000
    assert figure(page, "Length") == pytest.approx(seconds, abs=0.051)
    first_audio = figure(page, "Time to first audio") / 1000
    assert 0 < first_audio < until_sound
    assert first_audio + 1 < (figure(page, "Real-time factor") + 0.005) * seconds < elapsed


def test_stop_silences_it_hangs_up_and_keeps_what_came(page, relay):
    rest = play_the_start(page, relay)
    with page.expect_event("requestfailed", lambda request: request.url.endswith(ROUTE)):
        press(page, "Stop")
    rest.set()
    expect(page.locator("#status")).to_have_text("Stopped.")
    expect(page.get_by_role("button", name="Speak")).to_be_focused()
    wait_for(lambda: page.evaluate("speakers.state") == "closed", "the speakers to close")
    name, saved = download(page)
    assert name == "speech-unfinished.wav"
    assert len(saved) and np.array_equal(saved, audio_of(relay.events[:2])[: len(saved)])


def test_speaking_again_replaces_the_speech_in_progress_even_at_the_stream_limit(page, relay):
    rest = play_the_start(page, relay)
    relay.parts = lambda events: events
    refusals = [(429, {}, {"Retry-After": "1"})]  # the server has not yet seen the first one end
    relay.intercept = lambda path, body: path == ROUTE and refusals and refusals.pop()
    page.get_by_label("Text", exact=True).fill(SHORT)
    page.evaluate("performance.now = () => 0; null")  # or a slow machine would give up trying
    speech = speak(page)
    rest.set()
    assert not refusals
    assert np.array_equal(speech, audio_of(relay.events))
    expect(alert(page)).to_have_count(0)


def test_the_keyboard_alone_speaks_the_default_text_straight_from_the_server(page, demo):
    visit(page, f"{demo.url}/", text=None)
    words = re.findall(r"\w+", page.get_by_label("Text", exact=True).input_value().lower())
    assert set(words) <= set(DEMO_WORDS.read_text().split())
    page.keyboard.press("Tab")
    page.keyboard.press("Control+Enter")
    speech = download(page)[1]
    assert len(speech) > 48_000 and speech.std() > 0.01
    expect(page.get_by_text("The demo model knows only")).to_be_visible()


def test_a_style_is_heard(page, relay):
    visit(page, relay.url)
    page.get_by_label("Style").fill("low voice")
    assert voice_of(pitch(speak(page))) == "low"


@pytest.mark.parametrize(("transcript", "sent"), [("", None), (TRANSCRIPT.strip(), TRANSCRIPT)])
def test_an_uploaded_clip_is_cloned(page, relay, transcript, sent):
    visit(page, relay.url)
    upload(page)
    page.get_by_label("Transcript").fill(transcript)
    assert voice_of(pitch(speak(page))) == "low"
    assert relay.requests[-1].get("ref_text") == sent


def test_no_space_follows_a_chinese_transcript(page, relay):
    visit(page, relay.url)
    upload(page)
    page.get_by_label("Transcript").fill("你好。")
    speak(page)
    assert relay.requests[-1]["ref_text"] == "你好。"


def test_a_recording_is_cloned_and_can_be_saved_and_picked(page, relay, demo):
    visit(page, relay.url)
    record(page, seconds=3)
    assert voice_of(pitch(speak(page))) == "low"

    page.get_by_label("Save as").fill("Recorded")
    press(page, "Save voice")
    expect(page.get_by_role("combobox")).to_have_value(re.compile("recorded", re.I))
    assert voice_of(pitch(speak(page))) == "low"
    assert "ref_audio" not in relay.requests[-1]
    demo.http.delete(f"{VOICES}/recorded").raise_for_status()


def test_a_saved_voice_keeps_its_transcript_its_name_stays_text_and_replacing_asks(
    page, relay, demo
):
    def saved_transcript():
        listed = demo.http.get(VOICES).json()["uploaded_voices"]
        return next(voice["ref_text"].strip() for voice in listed if voice["name"] == MARKUP)

    def save(transcript):
        page.get_by_role("radio", name="Upload").check()
        page.get_by_label("Transcript").fill(transcript)
        page.get_by_label("Save as").fill(MARKUP)
        press(page, "Save voice")

    visit(page, relay.url)
    upload(page)
    save(TRANSCRIPT)
    expect(page.locator("#status")).to_contain_text(MARKUP)
    expect(page.locator("option:checked")).to_have_text(MARKUP)

    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    with page.expect_event("dialog"):
        save("Something else.")
    page.get_by_role("radio", name="Pick").check()
    assert voice_of(pitch(speak(page))) == "low"
    assert MARKUP in questions[0]
    assert saved_transcript() == TRANSCRIPT.strip()
    demo.http.delete(f"{VOICES}/{quote(MARKUP)}").raise_for_status()


def test_the_listing_may_hold_strings_or_objects(page, relay):
    relay.answers[VOICES] = 200, {"voices": ["plain", {"id": "default", "name": MARKUP}]}
    visit(page, relay.url)
    expect(page.locator("option")).to_have_text(["plain", MARKUP])
    expect(page.get_by_role("combobox")).to_have_value("default")


def test_the_servers_refusal_is_shown_as_text_and_the_next_request_clears_it(page, relay):
    relay.answers[VOICES] = 200, {"voices": ["default", MARKUP]}
    visit(page, relay.url)
    page.get_by_role("combobox").select_option(MARKUP)
    press(page, "Speak")
    expect(alert(page)).to_contain_text(MARKUP)
    page.get_by_role("combobox").select_option("default")
    speak(page)
    expect(alert(page)).to_have_count(0)


def test_refusals_get_plain_words_by_their_status_and_cause(page, relay):
    cause = "X-Refusal-Cause"
    refusals = [
        (429, {cause: "too_many_streams"}, "as many listeners as it can. Try again in a moment."),
        (429, {cause: "caller_streams"}, "Your key is already in use"),
        (429, {cause: "caller_characters", "Retry-After": "42"}, "minute. Try again in 42 seconds"),
        (429, {}, "The server is busy, or your key is at its limit."),
        (413, {}, "too large for this server"),
        (503, {}, "not available"),
    ]
    visit(page, relay.url)
    for status, headers, message in refusals:
        relay.answers[ROUTE] = status, {"error": {"message": "--a-flag"}}, headers
        press(page, "Speak")
        expect(alert(page)).to_contain_text(message)
    assert relay.seen.count(("POST", ROUTE)) == len(refusals)


@pytest.mark.parametrize(
    ("ending", "where", "message"),
    [
        (b"", "#error", "The connection was lost"),
        (event(type="speech.audio.error", error={"message": MARKUP}), "#error", MARKUP),
        (event(type="speech.audio.done", finish_reason="length"), "#status", "may be cut short"),
    ],
    ids=["cut", "error", "length"],
)
def test_speech_that_is_not_whole_says_so(page, relay, ending, where, message):
    relay.parts = lambda events: [events[0], ending]
    visit(page, relay.url)
    press(page, "Speak")
    expect(page.locator(where)).to_contain_text(message)
    expect(page.get_by_role("button", name="Stop")).to_be_disabled()


def test_it_asks_for_a_key_only_after_a_401_and_stores_none(page, relay):
    visit(page, relay.url)
    field = page.get_by_label("API key")
    expect(field).to_be_hidden()
    relay.key = KEY
    page.reload()
    expect(field).to_be_focused()
    expect(field).to_have_accessible_description("This server needs a key.")
    for wrong, why in [("wrong", "refused that key"), ("钥匙", "cannot send")]:
        field.fill(wrong)
        field.press("Enter")
        expect(field).to_have_accessible_description(re.compile(why))
        expect(alert(page)).to_contain_text(why)
    field.fill(f"{KEY} ")
    field.press("Enter")
    expect(field).to_be_hidden()
    assert voice_of(pitch(speak(page))) == "high"
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    assert KEY not in page.url


@pytest.mark.parametrize(
    ("host", "message"), [("127.0.0.1", "microphone was refused"), (INSECURE_HOST, "over HTTPS")]
)
def test_it_says_why_it_cannot_record(page, relay, host, message):
    page.context.clear_permissions()
    page.context.grant_permissions([])  # which refuses all others
    visit(page, relay.url.replace("127.0.0.1", host))
    page.get_by_role("radio", name="Record").check()
    press(page, "Start recording")
    expect(alert(page)).to_contain_text(message)


def test_it_fits_a_phone_even_with_a_long_name(page, relay):
    relay.answers[VOICES] = 200, {"voices": ["default", "w" * 200]}
    relay.answers[ROUTE] = 400, {"error": {"message": "w" * 200}}
    page.set_viewport_size({"width": 320, "height": 568})
    visit(page, relay.url)
    press(page, "Speak")
    expect(alert(page)).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_the_policy_lets_no_string_become_markup(page, demo):
    visit(page, f"{demo.url}/")
    assert "default-src 'none'" in demo.http.get("/").headers["content-security-policy"]
    attempt = "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.message } }"
    assert "TrustedHTML" in page.evaluate(attempt)


def test_a_root_path_without_its_slash_is_redirected():
    client = TestClient(page_app, root_path="/a/tts")
    response = client.get("/a/tts")
    assert response.url.path == "/a/tts/"
    assert client.get("/a/tts/page/main.js").headers["content-type"].startswith("text/javascript")
