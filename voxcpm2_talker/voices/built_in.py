"""The built-in voices. They have OpenAI's names, but their descriptions imitate nobody."""

from pathlib import Path
from typing import Literal, NamedTuple

from voxcpm2_talker.voices.voice import Voice


class Spec(NamedTuple):
    """What a built-in voice is designed from."""

    seed: int
    register: Literal["high", "low"]  # which of the demo's two voices is used instead
    description: str


BUILT_IN_VOICES = {
    "alloy": Spec(100, "high", "A woman in her thirties, even and neutral, clear voice"),
    "ash": Spec(200, "low", "A man in his thirties, direct and relaxed, slightly husky voice"),
    "ballad": Spec(300, "low", "A young man, gentle and melodic, light expressive voice"),
    "cedar": Spec(400, "low", "A middle-aged man, warm and grounded, natural speaking voice"),
    "coral": Spec(500, "high", "A young woman, friendly and upbeat, warm bright voice"),
    "echo": Spec(600, "low", "A young man, calm and steady, smooth clear voice"),
    "fable": Spec(700, "low", "A male storyteller, lively and articulate, British accent"),
    "marin": Spec(800, "high", "A woman in her thirties, fresh and natural, relaxed clear voice"),
    "nova": Spec(900, "high", "A young woman, energetic and confident, crisp voice"),
    "onyx": Spec(1000, "low", "An older man, serious and unhurried, very deep resonant voice"),
    "sage": Spec(1100, "high", "A middle-aged woman, calm and thoughtful, soft voice"),
    "shimmer": Spec(1200, "high", "A young woman, gentle and soothing, light airy voice"),
    "verse": Spec(1300, "low", "A man in his twenties, animated and engaging, bright voice"),
}
DEMO_TRANSCRIPT = "Good morning, welcome. "


def demo_voice(model_folder: Path, name: str) -> Voice | None:
    """Returns the demo model's clip for a built-in name, or None for any other model.

    The demo cannot design a voice, and can clone only the two clips in its folder.
    """
    clip = model_folder / f"{BUILT_IN_VOICES[name].register}_voice.wav"
    is_demo = clip.is_file() and (model_folder / "words.txt").is_file()
    return Voice(clip, DEMO_TRANSCRIPT, "reference") if is_demo else None
