"""The page's marked words, its saved voices, and the state of its form."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from e2e.page import (
    TIMEOUT_SECONDS,
    VOICES,
    alert,
    download,
    press,
    record,
    saved_voices,
    speak,
    upload,
    visit,
)
from e2e.server import wait_for
from tests.oracle import LOW

WATCH_THE_MARK = """() => {
  const mark = document.querySelector("mark");
  window.marked = [];
  new MutationObserver(() => mark.textContent && marked.push(mark.textContent))
    .observe(mark, { childList: true });
}"""

# Gives the word that is marked in the middle of each timed word, while the times are withheld.
GUESS = """async ([text, events]) => {
  const [{ bytesOf }, { demoPace }, { SpeechAudio }, { Words }] = await Promise.all(
    ["api", "demo", "speech-audio", "words"].map((name) => import(`./page/${name}.js`)));
  const audio = new SpeechAudio();
  for (const event of events) audio.add(new Int16Array(bytesOf(event.audio ?? "").buffer));
  const words = new Words(text, audio, demoPace());
  return events.flatMap(({ timestamps = [] }) => timestamps).map(({ start_ms, end_ms }) => {
    words.follow((start_ms + end_ms) / 2000);
    return document.querySelector("mark").textContent;
  });
}"""


@pytest.fixture
def anna(demo):
    demo.upload("Anna MP3", LOW.read_bytes()).raise_for_status()
    yield
    demo.http.delete(f"{VOICES}/Anna MP3")


def test_each_word_is_marked_as_it_is_heard_though_its_time_comes_later(page, relay):
    text = '(low voice) Platform seven, <break time="0.3s"/> welcome station.'
    spoken = ["Platform", "seven,", "welcome", "station."]
    times, ending = threading.Event(), threading.Event()

    def parts(events):
        yield from (event for event in events if b"audio.delta" in event)
        times.wait(TIMEOUT_SECONDS)
        yield from (event for event in events if b"audio.timestamps" in event)
        ending.wait(TIMEOUT_SECONDS)
        yield events[-1]

    relay.parts = parts
    visit(page, relay.url, text)
    page.evaluate(WATCH_THE_MARK)
    press(page, "Speak")
    wait_for(lambda: page.evaluate("marked.length") >= 2, "marks without times", TIMEOUT_SECONDS)
    times.set()
    expect(page.locator("mark")).to_have_text("station.")
    ending.set()
    expect(page.locator("#status")).to_contain_text("Done.")
    assert page.evaluate("marked") == spoken
    expect(page.locator("mark")).to_be_empty()

    events = [json.loads(event.partition(b"data:")[2]) for event in relay.events]
    assert page.evaluate(GUESS, [text, events]) == spoken


def test_the_words_that_the_demo_does_not_know_are_named(page, relay):
    visit(page, relay.url, '(calm) Gate <break time="0.1s"/> 7, ZERO zebras. Gate zebras!')
    remark = "The demo model cannot say “7” or “zebras”."
    expect(page.get_by_label("Text", exact=True)).to_have_accessible_description(remark)
    page.get_by_label("Text", exact=True).fill("Nine zebras.")
    press(page, "Speak")
    expect(page.locator("#status")).to_contain_text("cannot say “zebras”.")

    relay.answers["/v1/models"] = 200, {"data": [{"id": "openbmb/VoxCPM2"}]}
    visit(page, relay.url, "Nine zebras.")
    expect(page.locator("#unknown-words")).to_be_hidden()


def test_a_saved_voice_is_listed_as_typed_and_deleted_after_a_question(page, relay, demo, anna):
    visit(page, relay.url)
    expect(page.locator("optgroup[label='Saved voices'] option")).to_have_text(["Anna MP3"])
    expect(page.get_by_role("button", name="Delete voice")).to_be_hidden()
    page.get_by_role("combobox").select_option(label="Anna MP3")
    page.once("dialog", lambda dialog: dialog.dismiss())
    press(page, "Delete voice")
    assert list(saved_voices(demo)) == ["Anna MP3"]
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete voice")
    expect(page.locator("#status")).to_contain_text("Deleted")
    expect(page.get_by_role("combobox")).to_have_value("default")
    assert not saved_voices(demo)


@pytest.mark.parametrize("name", ["Anna", "Onyx"])  # the second is also a built-in voice's
def test_no_other_voice_speaks_for_one_that_was_deleted_elsewhere(page, relay, demo, name):
    demo.upload(name, LOW.read_bytes()).raise_for_status()
    visit(page, relay.url)
    page.get_by_role("combobox").select_option(label=name)
    demo.http.delete(f"{VOICES}/{name}").raise_for_status()
    page.evaluate("dispatchEvent(new Event('focus'))")
    message = f"The server no longer has the voice “{name}”. Pick another."
    expect(alert(page)).to_have_text(message)
    with page.expect_response(lambda response: response.url.endswith(VOICES)):
        press(page, "Speak")
    expect(alert(page)).to_have_text(message)
    expect(page.get_by_role("button", name="Stop")).to_be_disabled()
    assert not relay.requests
    page.get_by_role("combobox").select_option("default")
    expect(alert(page)).to_have_count(0)


def test_a_voice_that_has_only_an_adapter_is_listed_and_asked_for(page, relay):
    saved = {"name": "Tuned", "lora": "v2", "embedding_source": "lora", "file_size": 0}
    relay.answers[VOICES] = 200, {"voices": ["default", "tuned"], "uploaded_voices": [saved]}
    visit(page, relay.url)
    page.get_by_role("combobox").select_option(label="Tuned")
    with page.expect_request(lambda request: request.method == "POST") as sent:
        press(page, "Speak")
    assert sent.value.post_data_json["voice"] == "tuned"


def test_saving_says_so_keeps_the_focus_and_happens_once(page, relay, demo):
    saves, may_save = [], threading.Event()

    def hold(path, body):
        if b'name="consent"' in body:
            saves.append(path)
            may_save.wait(TIMEOUT_SECONDS)

    relay.intercept = hold
    visit(page, relay.url)
    upload(page)
    page.get_by_label("Save as").fill("Once")
    page.get_by_role("button", name="Save voice").dblclick()
    wait_for(lambda: saves, "the upload", TIMEOUT_SECONDS)
    expect(page.get_by_role("button", name="Saving…")).to_be_focused()
    may_save.set()
    expect(page.locator("#status")).to_contain_text("Saved")
    expect(page.get_by_role("combobox")).to_be_focused()
    assert len(saves) == 1

    page.goto(f"{relay.url}health")
    page.go_back()
    expect(page.get_by_role("combobox")).to_have_value("once")
    demo.http.delete(f"{VOICES}/once").raise_for_status()


def test_each_tab_keeps_its_transcript_and_name_and_a_new_clip_drops_its_transcript(page, relay):
    transcript, name = page.get_by_label("Transcript"), page.get_by_label("Save as")
    visit(page, relay.url)
    record(page, seconds=2)
    transcript.fill("Recorded words")
    upload(page)
    expect(transcript).to_have_value("")
    transcript.fill("Good morning")
    name.fill("Anna")
    for tab in ("Pick", "Record"):
        page.get_by_role("radio", name=tab).check()
    expect(transcript).to_have_value("Recorded words")
    page.get_by_role("radio", name="Upload").check()
    expect(transcript).to_have_value("Good morning")
    expect(name).to_have_value("Anna")
    upload(page, LOW.with_name("high_voice.wav"))
    expect(transcript).to_have_value("")
    expect(name).to_have_value("Anna")


def test_a_bad_name_gets_plain_words_beside_its_field(page, relay):
    visit(page, relay.url)
    upload(page)
    causes = {
        "<b>x</b>": "a slash",
        "  ": "Type a name",
        "a" * 300: "200 char",
        "\u200b\u2060\u3164": "can be seen",
        "Default": "reserved",
    }
    for name, cause in causes.items():
        page.get_by_label("Save as").fill(name)
        press(page, "Save voice")
        expect(page.get_by_label("Save as")).to_have_accessible_description(re.compile(cause))
        expect(alert(page)).to_have_id("name-error")


def test_after_back_the_form_shows_what_it_holds(page, relay):
    visit(page, relay.url)
    upload(page)
    page.goto(f"{relay.url}health")
    page.go_back()
    expect(page.get_by_role("radio", name="Upload")).to_be_checked()
    expect(page.get_by_label("Clip of a voice")).to_be_visible()
    expect(page.get_by_role("combobox")).to_be_hidden()
    has_file = page.get_by_label("Clip of a voice").evaluate("field => field.files.length > 0")
    expect(page.get_by_label("Transcript")).to_be_visible(visible=has_file)


def test_a_refused_text_leaves_the_last_result(page, relay):
    visit(page, relay.url)
    speech, length = speak(page), page.locator("#length").inner_text()
    page.get_by_label("Text", exact=True).fill(" ")
    press(page, "Speak")
    expect(alert(page)).to_have_text("Type some words to speak.")
    name, kept = download(page)
    assert (name, len(kept)) == ("speech.wav", len(speech))
    expect(page.locator("#length")).to_have_text(length)


def test_a_list_that_failed_or_is_stale_is_fetched_again(page, relay, demo, anna):
    relay.answers[VOICES] = 500, {}
    page.goto(relay.url)
    expect(alert(page)).to_contain_text("500")
    del relay.answers[VOICES]
    page.get_by_role("combobox").focus()
    page.get_by_role("combobox").select_option(label="Anna MP3")
    expect(page.locator("#model")).not_to_be_empty()
    demo.http.delete(f"{VOICES}/Anna MP3").raise_for_status()
    press(page, "Speak")
    expect(alert(page)).to_contain_text("no longer has the voice")
    expect(page.locator("optgroup")).to_have_count(0)


def test_a_long_text_and_the_status_fit_a_phone(page, relay):
    page.set_viewport_size({"width": 320, "height": 568})
    visit(page, relay.url)
    field = page.get_by_label("Text", exact=True)
    speak(page)
    assert page.locator("#status").bounding_box()["width"] > 200
    field.fill("Gate one. " * 300)
    wait_for(lambda: field.bounding_box()["height"] == 568 / 2, "the box to grow")
