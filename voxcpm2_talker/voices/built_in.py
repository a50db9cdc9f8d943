"""OpenAI's voice names. The descriptions are our own, and imitate nobody."""

from pathlib import Path
from typing import Literal, NamedTuple

from voxcpm2_talker.voices.voice import Voice


class Sketch(NamedTuple):
    seed: int
    register: Literal["high", "low"]  # which of the demo's two voices stands in
    description: str


SKETCHES = {
    "alloy": Sketch(100, "high", "A woman in her thirties, even and neutral, clear voice"),
    "ash": Sketch(200, "low", "A man in his thirties, direct and relaxed, slightly husky voice"),
    "ballad": Sketch(300, "low", "A young man, gentle and melodic, light expressive voice"),
    "cedar": Sketch(400, "low", "A middle-aged man, warm and grounded, natural speaking voice"),
    "coral": Sketch(500, "high", "A young woman, friendly and upbeat, warm bright voice"),
    "echo": Sketch(600, "low", "A young man, calm and steady, smooth clear voice"),
    "fable": Sketch(700, "low", "A male storyteller, lively and articulate, British accent"),
    "marin": Sketch(800, "high", "A woman in her thirties, fresh and natural, relaxed clear voice"),
    "nova": Sketch(900, "high", "A young woman, energetic and confident, crisp voice"),
    "onyx": Sketch(1000, "low", "An older man, serious and unhurried, very deep resonant voice"),
    "sage": Sketch(1100, "high", "A middle-aged woman, calm and thoughtful, soft voice"),
    "shimmer": Sketch(1200, "high", "A young woman, gentle and soothing, light airy voice"),
    "verse": Sketch(1300, "low", "A man in his twenties, animated and engaging, bright voice"),
}
DEMO_TRANSCRIPT = "Good morning, welcome. "


def stand_in(model_folder: Path, name: str) -> Voice | None:
    """The demo can neither design a voice nor clone one, but for the two clips in its folder."""
    clip = model_folder / f"{SKETCHES[name].register}_voice.wav"
    is_demo = clip.is_file() and (model_folder / "words.txt").is_file()
    return Voice(clip, DEMO_TRANSCRIPT, "reference") if is_demo else None
