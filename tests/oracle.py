"""The authors' package as the reference, and the cases that every host must match it on."""

import numpy as np
import torch

from voxcpm2_talker.checkpoint import DEMO_FOLDER

LOW, HIGH = DEMO_FOLDER / "low_voice.wav", DEMO_FOLDER / "high_voice.wav"
TEXT = "Say the words 你好世界, now."


def cases(clip):
    """name -> (our options, the authors' arguments)"""
    ours = {"ref_audio": clip, "ref_text": "In the clip. "}
    reference = {"reference_wav_path": str(clip)}
    prompt = {"prompt_wav_path": str(clip), "prompt_text": "In the clip. "}
    solver = {"cfg_value": 1.3, "inference_timesteps": 4}
    return {
        "plain": ({}, {}),
        "reference": ({"ref_audio": clip}, reference),
        "continuation": (ours, prompt),
        "both": (ours | {"mode": "ref_continuation"}, reference | prompt),
        "instructions": ({"instructions": "calm"}, {"target_text": f"(calm){TEXT}"}),
        "instructions and transcript": (
            ours | {"instructions": "calm"},
            reference | {"target_text": f"(calm){TEXT}"},
        ),
        "blank transcript": (ours | {"ref_text": " "}, reference),
        "few steps": (solver, solver),
        "many steps": ({"inference_timesteps": 51}, {"inference_timesteps": 51}),
        "max_new_tokens": ({"max_new_tokens": 3}, {"max_len": 3}),
    }


CASES = list(cases(None))


class Oracle:
    def __init__(self, folder):
        from voxcpm.model.voxcpm2 import VoxCPM2Model

        self.model = VoxCPM2Model.from_local(str(folder), optimize=False, device="cpu")

    def speak(self, seed, target_text=TEXT, **arguments):
        torch.manual_seed(seed)
        return self.model.generate(target_text=target_text, **arguments)[0].numpy()


def decibels(got, want):
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    assert got.shape == want.shape
    return 10 * np.log10(np.square(want).sum() / max(np.square(got - want).sum(), 1e-30))


def assert_same_audio(got, want):
    assert np.abs(np.asarray(want)).max() > 0.01, "silence would prove nothing"
    print(f"{(agreement := decibels(got, want)):.0f} dB")
    assert agreement >= 60
