"""Performs a user's actions on the page."""

import re
from pathlib import Path

from playwright.sync_api import expect

from e2e.server import from_wav
from tests.oracle import LOW

SHORT = "Nine one."
MARKUP = "<img src=x onerror=alert(1)><b>x"
VOICES = "/v1/audio/voices"
TIMEOUT_SECONDS = 120  # seconds, for a busy machine

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


def visit(page, url, text=SHORT):
    page.goto(url)
    expect(page.locator("#model")).not_to_be_empty()
    if text:
        page.get_by_label("Text", exact=True).fill(text)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def download(page):
    with page.expect_download() as saved:
        page.get_by_role("link", name="Download").click()
    return saved.value.suggested_filename, from_wav(Path(saved.value.path()).read_bytes())


def speak(page):
    press(page, "Speak")
    expect(page.locator("#status")).to_contain_text("Done.")
    return download(page)[1]


def upload(page, clip=LOW):
    page.get_by_role("radio", name="Upload").check()
    page.get_by_label("Clip of a voice").set_input_files(clip)


def as_file(content, name="talk.wav"):
    return {"name": name, "mimeType": "audio/wav", "buffer": content}


def record(page, seconds):
    page.get_by_role("radio", name="Record").check()
    press(page, "Start recording")
    expect(page.get_by_role("timer")).to_have_text(re.compile(f"0:(?!0[^{seconds}-9])"))
    press(page, "Stop recording")


def saved_voices(server):
    return {voice["name"]: voice for voice in server.http.get(VOICES).json()["uploaded_voices"]}


def alert(page):
    return page.locator("[role=alert]:not(:empty)")
