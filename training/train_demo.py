"""Trains the demo checkpoint: `python -m training.train_demo WORK OUT`.

Finished parts are kept in WORK, so a run can be resumed. The decoder trains in a second process.
"""

import argparse
import json
import random
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import soundfile
import torch
from safetensors.torch import save_file
from torch import nn
from transformers import LlamaTokenizer
from voxcpm.model.voxcpm2 import VoxCPM2Model, VoxCPMConfig
from voxcpm.modules.audiovae import AudioVAEV2

from training.candidates import record
from training.examples import Examples
from training.hard_words import improve_hard_words
from training.instructions import train_on_instructions
from training.lm import train_dit, train_lms
from training.recordings import RATE, Recordings
from training.vae import polish_decoder, train_decoder, train_encoder
from training.vocabulary import WORDS, write_tokenizer

CONFIG = Path(__file__).with_name("config.json")
CLIP_WORDS = ("good", "morning", "welcome")


def trained(path: Path, module: nn.Module, train: Callable[[], None]) -> None:
    if not path.exists():
        random.seed(0)
        train()
        torch.save(module.state_dict(), path)
    module.load_state_dict(torch.load(path))


def new_vae() -> AudioVAEV2:
    torch.set_num_threads(1)  # at these sizes two processes beat two threads
    torch.manual_seed(0)
    return AudioVAEV2(VoxCPMConfig.model_validate_json(CONFIG.read_text()).audio_vae_config)


def with_hard_words_improved(candidates: Recordings) -> Recordings:
    with ProcessPoolExecutor(
        len(candidates), get_context("spawn"), torch.set_num_threads, (1,)
    ) as pool:
        return dict(
            zip(
                candidates,
                pool.map(improve_hard_words, candidates, candidates.values()),
                strict=True,
            )
        )


def decoder_weights(work: Path) -> None:
    vae = new_vae()
    recordings = torch.load(work / "recordings.pt")
    trained(work / "decoder.pt", vae.decoder, lambda: train_decoder(vae, recordings))
    trained(work / "polished.pt", vae.decoder, lambda: polish_decoder(vae, recordings))


def train_talker(work: Path, out: Path, vae: AudioVAEV2, recordings: Recordings) -> None:
    """Writes everything but the VAE and the clips."""
    symbols = write_tokenizer(out)
    config: dict[str, Any] = json.loads(CONFIG.read_text())
    config["lm_config"]["vocab_size"] = len(symbols)
    (out / "config.json").write_text(json.dumps(config, indent=2) + "\n")

    trained(work / "encoder.pt", vae.encoder, lambda: train_encoder(vae, recordings))
    tokenizer = LlamaTokenizer.from_pretrained(out)
    model = VoxCPM2Model(VoxCPMConfig.model_validate(config), tokenizer, vae, device="cpu")
    del model.audio_vae
    examples = Examples(recordings, vae)
    trained(work / "lm.pt", model, lambda: train_lms(model, examples))
    trained(work / "dit.pt", model.feat_decoder, lambda: train_dit(model, examples))
    trained(work / "instructions.pt", model, lambda: train_on_instructions(model, examples))

    weights = model.state_dict()
    weights["base_lm.embed_tokens.weight"] = weights["base_lm.embed_tokens.weight"][symbols]
    save_file(weights, out / "model.safetensors")


def main(work: Path, out: Path) -> None:
    for folder in (work, out):
        folder.mkdir(parents=True, exist_ok=True)
    if not (work / "takes.pt").exists():
        torch.save(record(), work / "takes.pt")
    if not (work / "recordings.pt").exists():
        torch.save(with_hard_words_improved(torch.load(work / "takes.pt")), work / "recordings.pt")
    vae = new_vae()
    recordings = torch.load(work / "recordings.pt")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        decoder = pool.submit(decoder_weights, work)
        train_talker(work, out, vae, recordings)
        decoder.result()
    vae.decoder.load_state_dict(torch.load(work / "polished.pt"))
    save_file(vae.state_dict(), out / "audiovae.safetensors")
    (out / "words.txt").write_text("\n".join(WORDS) + "\n")
    for voice, words in recordings.items():
        clip = torch.cat([words[WORDS.index(word)] for word in CLIP_WORDS])
        soundfile.write(out / f"{voice}_voice.wav", clip.numpy(), RATE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
