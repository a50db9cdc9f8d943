"""Estimates each frame's probability of speech, with Silero's voice-activity model.

The model's file is read from the `silero-vad` package, which is never imported: that would import
torch, and set its thread count to one for the whole process.
"""

import os
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np

from voxcpm2_talker.audio.clips import Samples

MODEL = "silero_vad/data/silero_vad_16k_sequence.onnx"
RATE = 16_000
FRAME = 512  # samples
FRAME_SECONDS = FRAME / RATE
WINDOW = 64  # frames
LEAD_IN = 16  # frames
CONTEXT = 64  # samples of the previous frame, which the model takes in front of each
USUAL_PEAK = 0.25  # the model misses very quiet speech, so quieter audio is amplified for it
MAX_GAIN = 100


class SpeechDetector:
    """Follows one recording from its start, so it must be given the windows in order.

    The model's state starts afresh for each window, and settles on the end of the previous one.
    With one state throughout, the model comes to miss whole words of a monotonous voice.
    """

    def __init__(self) -> None:
        self._lead_in = np.empty((0, FRAME), np.float32)

    def probabilities(self, window: Samples) -> Samples:
        """Returns a probability for each row of [frames, FRAME]."""
        frames = np.concatenate([self._lead_in, window])
        self._lead_in = window[-LEAD_IN:]
        peak = max(float(np.abs(frames).max()), USUAL_PEAK / MAX_GAIN)
        frames *= max(1, USUAL_PEAK / peak)
        contexts = np.pad(frames[:-1, -CONTEXT:], ((1, 0), (0, 0)))
        state = np.zeros((1, 1, 128), np.float32)
        inputs = {"input": np.hstack([contexts, frames]), "h": state, "c": state}
        (found,) = _session().run(["speech_probs"], inputs)
        return np.ravel(found)[-len(window) :]


@cache
def _session() -> Any:
    """Loads the model, which runs on its caller's thread alone."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    path = str(distribution("silero-vad").locate_file(MODEL))
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
