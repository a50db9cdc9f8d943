"""The page's marked words, its saved voices, and the state of its form."""

import re
import time

import pytest
from playwright.sync_api import expect

from e2e.page import VOICES, alert, download, press, speak, upload, visit
from e2e.server import wait_for
from tests.oracle import LOW

WATCH_THE_MARK = """() => {
  const mark = document.querySelector("mark");
  window.marked = [];
  new MutationObserver(() => mark.textContent && marked.push(mark.textContent))
    .observe(mark, { childList: true });
}"""


@pytest.fixture
def anna(demo):
    demo.upload("Anna MP3", LOW.read_bytes()).raise_for_status()
    yield
    demo.http.delete(f"{VOICES}/Anna MP3")


def saved_names(demo):
    return [voice["name"] for voice in demo.http.get(VOICES).json()["uploaded_voices"]]


def test_each_word_is_marked_as_it_is_spoken(page, relay):
    visit(page, relay.url, '(low voice) Platform seven, <break time="0.3s"/> welcome station.')
    page.evaluate(WATCH_THE_MARK)
    speak(page)
    assert page.evaluate("marked") == ["Platform", "seven,", "welcome", "station."]
    expect(page.locator("mark")).to_be_empty()


def test_a_saved_voice_is_listed_as_typed_and_deleted_after_a_question(page, relay, demo, anna):
    visit(page, relay.url)
    expect(page.locator("optgroup[label='Saved voices'] option")).to_have_text(["Anna MP3"])
    expect(page.get_by_role("button", name="Delete voice")).to_be_hidden()
    page.get_by_role("combobox").select_option(label="Anna MP3")
    page.once("dialog", lambda dialog: dialog.dismiss())
    press(page, "Delete voice")
    assert saved_names(demo) == ["Anna MP3"]
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete voice")
    expect(page.locator("#status")).to_contain_text("Deleted")
    expect(page.get_by_role("combobox")).to_have_value("default")
    assert saved_names(demo) == []


def test_a_double_click_saves_once_and_a_new_clip_clears_both_fields(page, relay, demo):
    def assert_cleared_by(action):
        page.get_by_label("Transcript").fill("Good morning")
        page.get_by_label("Save as").fill("Once")
        action()
        expect(page.get_by_label("Transcript")).to_have_value("")
        expect(page.get_by_label("Save as")).to_have_value("")

    def save_then_record():
        page.get_by_role("button", name="Save voice").dblclick()
        expect(page.locator("#status")).to_contain_text("Saved")
        page.get_by_role("radio", name="Record").check()
        press(page, "Start recording")
        expect(page.locator("#record-note")).to_contain_text("Recording")
        time.sleep(0.3)
        press(page, "Stop recording")

    visit(page, relay.url)
    upload(page)
    assert_cleared_by(save_then_record)
    demo.http.delete(f"{VOICES}/once").raise_for_status()
    assert relay.seen.count(("POST", VOICES)) == 1
    assert_cleared_by(page.get_by_role("radio", name="Upload").check)
    assert_cleared_by(lambda: upload(page, LOW.with_name("high_voice.wav")))


def test_a_bad_name_gets_plain_words_beside_its_field(page, relay):
    visit(page, relay.url)
    upload(page)
    causes = {
        "<b>x</b>": "a slash",
        "  ": "Type a name",
        "a" * 300: "200 char",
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
