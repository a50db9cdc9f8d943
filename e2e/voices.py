"""Every way to ask the demo for one of its two voices."""

from tests.oracle import HIGH, LOW

TRANSCRIPT = "Good morning, welcome. "
VOICES = [
    ("high", {}),
    ("low", {"ref_audio": LOW}),
    ("high", {"ref_audio": HIGH, "ref_text": TRANSCRIPT}),
    ("low", {"instructions": "low voice"}),
    ("high", {"ref_audio": HIGH}),
    ("low", {"ref_audio": LOW, "ref_text": TRANSCRIPT}),
    ("high", {"instructions": "A high voice, please."}),
    ("low", {"ref_audio": LOW, "ref_text": TRANSCRIPT, "mode": "ref_continuation"}),
]
HERTZ = {"low": (70, 130), "high": (160, 270)}


def voice_of(pitch):
    return next((voice for voice, (low, high) in HERTZ.items() if low <= pitch <= high), None)
