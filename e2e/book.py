"""`python -m e2e.book`: the peak memory of `say` for a chapter and for ten times as much."""

import os
import subprocess
import tempfile
from pathlib import Path

import av

from e2e.server import BIN

SENTENCE = "Please wait here: the last train arrives in twelve minutes. "
CHAPTER = 20  # sentences


def speak(folder, sentences):
    """Gives the seconds of speech, and the process's peak in MB."""
    text, out = folder / f"{sentences}.md", folder / f"{sentences}.m4b"
    text.write_text(f"# Welcome\n\n{SENTENCE * CHAPTER}\n\n" * (sentences // CHAPTER))
    command = ["say", "--model", "demo", "--file", text, "-o", out, "--segment-chars", "70"]
    process = subprocess.Popen([BIN / "voxcpm2-talker", *command])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    with av.open(out) as book:
        return book.duration / av.time_base, usage.ru_maxrss / 1000


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        runs = [speak(Path(folder), sentences) for sentences in (CHAPTER, 10 * CHAPTER)]
    for seconds, peak in runs:
        print(f"{seconds / 60:5.1f} minutes: {peak:.0f} MB, {peak / runs[0][1]:.2f} of the first")
