"""Starts Chromium with its audio output recorded, and with a file for a microphone."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

INSECURE_HOST = "insecure.test"  # loopback too, but by a name that a browser does not trust
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
]

# Runs on the audio thread, so it gets every sample that is rendered, however busy the machine.
EAR_WORKLET = """
registerProcessor("ear", class extends AudioWorkletProcessor {
  process([[samples]]) {
    this.port.postMessage(samples ?? new Float32Array(128));
    return true;
  }
});
"""
EAR = """
window.AudioContext = class extends AudioContext {
  #bus = new GainNode(this);
  constructor(options) {
    super(options);
    const heard = (window.heard = []);
    window.earIsOpen = this.audioWorklet.addModule("/ear.js").then(() => {
      const ear = new AudioWorkletNode(this, "ear");
      ear.port.onmessage = ({ data }) => heard.push(...data);
      this.#bus.connect(ear).connect(super.destination);
    });
    window.speakers = this;
  }
  get destination() {
    return this.#bus;
  }
};
"""


@contextmanager
def chromium(microphone):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("no chromium is on the PATH: on Debian, `apt-get install chromium`")
    flags = [*FLAGS, f"--use-file-for-fake-audio-capture={microphone}"]
    with sync_playwright() as playwright:
        # Chromium does not start as root with its sandbox.
        browser = playwright.chromium.launch(
            executable_path=path, args=flags, chromium_sandbox=os.geteuid() != 0
        )
        yield browser
        browser.close()


def heard(page):
    """Returns the audio played since the last speech request, as 16-bit samples."""
    samples = page.evaluate("heard.map((sample) => Math.round(32768 * sample)).join()")
    return np.array(samples.split(",") if samples else [], np.int16)
