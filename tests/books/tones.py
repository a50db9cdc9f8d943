"""A stand-in for a server, which speaks each word as a tone of known length and pitch."""

import json
from http.server import BaseHTTPRequestHandler

import numpy as np
import soundfile

from tests.sounds import written

RATE = 48_000
WORD_SECONDS = 0.5
SILENCE_SECONDS = 0.25  # before and after each segment
PITCHES = {None: 200, "nova": 400, "onyx": 800}


class ToneServer(BaseHTTPRequestHandler):
    """A tone's level comes from its seed, so that a wrong seed changes the samples."""

    asked = ()

    def do_GET(self):
        listing = {"data": [{"id": "model"}], "voices": ["nova", "onyx"], "uploaded_voices": []}
        self.answer(json.dumps(listing).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.asked.append(body["input"].strip())
        times = np.arange(round(len(body["input"].split()) * WORD_SECONDS * RATE)) / RATE
        level = 0.2 + body["seed"] % 1000 / 5000
        tone = level * np.sin(2 * np.pi * PITCHES[body.get("voice")] * times)
        self.answer(written(np.pad(tone, round(SILENCE_SECONDS * RATE)), RATE))

    def answer(self, content):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def tones_in(path):
    """Each tone's start and end in seconds, and its pitch."""
    samples, rate = soundfile.read(path)
    loud = np.flatnonzero(np.abs(samples) > 0.02)
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > 0.015 * rate) + 1)
    tones = []
    for run in runs:
        tone = samples[run[0] : run[-1]]
        pitch = np.abs(np.fft.rfft(tone)).argmax() * rate / len(tone)
        tones.append((run[0] / rate, run[-1] / rate, round(pitch, -1)))
    return np.array(tones)
