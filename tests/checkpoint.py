"""Random-weight checkpoints in the published format.

    python -m tests.checkpoint DIR [--full | --small | --tiny]     one that never stops by itself

The authors' package lays out the tensors, so names and shapes owe nothing to our code.
"""

import json
import shutil
import string
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER

TINY = {
    "lm": (96, 192, 2, 4),
    "local": (64, 96, 2, 4),
    "residual": 2,
    "head": 32,
    "vocab": 512,
    # Few, coarse levels: a value that rounding tips into the next level changes all later audio.
    "quantiser": (8, 2),
    "vae": (4, 128),
    "dtype": "float32",
    "cache": 512,  # positions; the authors' package attends over all of them at every step
}
FULL = {
    "lm": (2048, 6144, 28, 16),
    "local": (1024, 4096, 12, 16),
    "residual": 8,
    "head": 128,
    "vocab": 73448,
    "quantiser": (512, 9),
    "vae": (128, 2048),
    "dtype": "bfloat16",
    "cache": 8192,
}
# About a thirtieth of each part's work, so that two cores keep up with playback.
SMALL = FULL | {
    "lm": (768, 2304, 7, 6),
    "local": (384, 1536, 3, 6),
    "residual": 2,
    "vae": (24, 384),
}
SIZES = {"--tiny": TINY, "--small": SMALL, "--full": FULL}
MARKERS = ["<|audio_start|>", "<|audio_end|>", "<|ref_audio_start|>", "<|ref_audio_end|>"]
REMOTE_CODE_RAN = "remote_code_ran"


def write_checkpoint(folder, size=TINY, stop_rate=0.12, edit=lambda config: None, gain=0.05):
    from transformers import LlamaTokenizer
    from voxcpm.model.voxcpm2 import VoxCPM2Model, VoxCPMConfig
    from voxcpm.modules.audiovae import AudioVAEV2

    folder.mkdir(parents=True, exist_ok=True)
    config = make_config(size)
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)

    torch.manual_seed(7)
    parsed = VoxCPMConfig.model_validate(config | {"dtype": "float32"})
    vae, tokenizer = AudioVAEV2(parsed.audio_vae_config), LlamaTokenizer.from_pretrained(folder)
    model = VoxCPM2Model(parsed, tokenizer, vae, device="cpu").eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        initialise(name, weight)
    vae.decoder.model[-2].weight_g *= gain  # a saturated tanh would hide errors
    tune_stop_head(model, stop_rate)

    torch.save({"state_dict": vae.state_dict()}, folder / "audiovae.pth")
    del model.audio_vae
    save_file(model.to(getattr(torch, config["dtype"])).state_dict(), folder / "model.safetensors")
    return folder


def make_config(size):
    lm_keys = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
    local_keys = "hidden_dim", "ffn_dim", "num_layers", "num_heads"
    local = dict(zip(local_keys, size["local"], strict=True), kv_channels=size["head"])
    factors = torch.linspace(1, 9, size["head"] // 2)
    return {
        "architecture": "voxcpm2",
        "dtype": size["dtype"],
        "max_length": size["cache"],
        "lm_config": {
            **dict(zip(lm_keys, size["lm"], strict=True)),
            "vocab_size": size["vocab"],
            "bos_token_id": 1,
            "eos_token_id": 2,
            "num_key_value_heads": 2,
            "kv_channels": size["head"],
            "max_position_embeddings": 8192,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10000,
            "rope_scaling": {
                "type": "longrope",
                "short_factor": factors.tolist(),
                "long_factor": (2 * factors).tolist(),
                "original_max_position_embeddings": 8192,
            },
            "use_mup": False,
            "scale_emb": 12,
            "scale_depth": 1.4,
            "dim_model_base": 256,
        },
        "residual_lm_num_layers": size["residual"],
        "residual_lm_no_rope": True,
        "scalar_quantization_latent_dim": size["quantiser"][0],
        "scalar_quantization_scale": size["quantiser"][1],
        "encoder_config": local,
        "dit_config": local | {"cfm_config": {}},
        "audio_vae_config": dict(zip(("encoder_dim", "decoder_dim"), size["vae"], strict=True)),
    }


def shorten(config):
    """Shrinks a config for tests of request state, whose time depends on the count of layers.

    The local transformers keep no state, so one layer will do. The decoder has three stages for the
    published six: a patch still has fewer frames than a layer looks back on in the first, and more
    in the last. With two, the audio hides more of a fault.
    """
    for local in ("encoder_config", "dit_config"):
        config[local]["num_layers"] = 1
    config["audio_vae_config"] |= {"decoder_dim": 16, "decoder_rates": [4, 8, 60]}


def write_tokenizer(folder):
    """Writes a tokenizer that, like the published one, has Chinese words and a remote class."""
    from tokenizers import Tokenizer
    from tokenizers.models import BPE

    merges = [("你", "好"), ("世", "界"), ("▁", "你好"), ("t", "h"), ("th", "e"), ("▁", "the")]
    tokens = ["<unk>", "<s>", "</s>", *(f"<unused{i}>" for i in range(98)), *MARKERS]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    tokens += [*"▁你好世界", *string.ascii_letters, *string.punctuation, *map("".join, merges)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))

    remote = {"tokenizer_class": "Remote", "auto_map": {"AutoTokenizer": ["remote.Remote"] * 2}}
    (folder / "tokenizer_config.json").write_text(json.dumps(remote | {"legacy": True}))
    (folder / "remote.py").write_text(f"open({str(folder / REMOTE_CODE_RAN)!r}, 'w').close()\n")


def initialise(name, weight):
    """Initialises a weight so that every input reaches the audio.

    With torch's defaults, broken attention would pass.
    """
    if name.endswith(("bias", "bias_embed.weight")):
        weight.normal_(std=0.03)
    elif name.endswith("block.3.weight_g"):  # the end of a VAE's residual branch
        weight.uniform_(0.3, 0.5)
    elif name.endswith(("weight_g", "alpha", "norm.weight", "scale_embed.weight")):
        weight.uniform_(0.75, 1.25)
    elif weight.dim() == 2 and "embed_tokens" not in name:
        weight.normal_(std=weight.shape[1] ** -0.5)
    else:
        weight.normal_()


def tune_stop_head(model, rate):
    """Shifts the head so that about `rate` of all patches ask to stop."""
    constant = 20.0  # the head has no bias, so one hidden unit is pinned to serve as one
    model.stop_proj.weight[0], model.stop_proj.bias[0] = 0, constant
    model.stop_head.weight[:, 0] = 0
    if not rate:
        model.stop_head.weight[0, 0] = 1000
        return
    logits = []
    model.stop_head.register_forward_hook(lambda module, args, out: logits.append(out))
    for text in ("A first text.", "你好世界", "Then the third, a longer one."):
        model.generate(target_text=text, min_len=30, max_len=30, inference_timesteps=3)
    go_on, stop = torch.cat(logits).unbind(1)
    model.stop_head.weight[0, 0] = (stop - go_on).quantile(1 - rate) / constant


if __name__ == "__main__":
    folder, size = [*sys.argv[1:], "--full"][:2]
    write_checkpoint(Path(folder), SIZES[size], stop_rate=0)
    if SIZES[size] is not TINY:  # a token a word, like the published one, and not a token a letter
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(DEMO_FOLDER / name, folder)
