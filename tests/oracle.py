"""The authors' package as the reference, and the cases that every host must match it on."""

import json
from contextlib import contextmanager

import numpy as np
import torch

from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER

LOW, HIGH = DEMO_FOLDER / "low_voice.wav", DEMO_FOLDER / "high_voice.wav"
TEXT = "Say the words 你好世界, now."


def cases(clip):
    """Returns each case's name, with our options and the authors' arguments."""
    ours = {"ref_audio": clip, "ref_text": "In the clip. "}
    reference = {"reference_wav_path": str(clip)}
    prompt = {"prompt_wav_path": str(clip), "prompt_text": "In the clip. "}
    solver = {"cfg_value": 1.3, "inference_timesteps": 4}
    return {
        "plain": ({}, {}),
        "unguided": ({"cfg_value": 1}, {"cfg_value": 1.0}),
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
    def __init__(self, folder, lora_settings=None):
        from voxcpm.model.voxcpm2 import LoRAConfig, VoxCPM2Model

        lora = lora_settings and LoRAConfig(**lora_settings)
        self.model = VoxCPM2Model.from_local(
            str(folder), optimize=False, device="cpu", lora_config=lora
        )

    @classmethod
    def with_lora(cls, folder, lora):
        oracle = cls(folder, json.loads((lora / "lora_config.json").read_text())["lora_config"])
        loaded, skipped = oracle.model.load_lora_weights(str(lora))
        assert loaded and not skipped
        return oracle

    def speak(self, seed, target_text=TEXT, **arguments):
        torch.manual_seed(seed)
        return self.model.generate(target_text=target_text, **arguments)[0].numpy()


@contextmanager
def far_from_rounding(model):
    """Fails if a quantiser input inside the block lies too close to a rounding edge.

    Batching moves that input by up to 3e-6 of a level, so such a value would give other audio in
    another batch. If this fails, change the seeds of the requests that ran inside it.
    """
    values, used, quantiser, run_lms = [], [], model.fsq_layer, model.run_lms
    hook = quantiser.in_proj.register_forward_hook(lambda _, __, out: values.append(out.tanh()))
    model.run_lms = lambda *args: used.append(args[1].clone()) or run_lms(*args)
    try:
        yield
    finally:
        hook.remove()
        del model.run_lms
    levels = torch.cat(values)[torch.cat(used)] * quantiser.scale
    assert (levels % 1 - 0.5).abs().min() > 2e-5


def decibels(got, want):
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    assert got.shape == want.shape
    return 10 * np.log10(np.square(want).sum() / max(np.square(got - want).sum(), 1e-30))


def assert_same_audio(got, want):
    assert np.abs(np.asarray(want)).max() > 0.01, "silence would prove nothing"
    print(f"{(agreement := decibels(got, want)):.0f} dB")
    assert agreement >= 60


def loop_of(engine):
    """Returns the loop that steps an `Engine`'s talker."""
    from voxcpm2_talker.api.base import internals_of  # a bare machine imports this module too

    return internals_of(engine).synthesizer.client.loop
