"""Random LoRA adapters in the authors' format.

`write_lora` has the authors' package lay out the tensors, so their names and shapes owe nothing to
our code. `write_lora_alone` is for machines that lack that package.
"""

import json

import torch
from safetensors.torch import load_file, save_file

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
LAYER = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]
PROJECTIONS = ["enc_to_lm_proj", "lm_to_dit_proj", "res_to_dit_proj", "fusion_concat_proj"]
ALL_PARTS = {"enable_lm": True, "enable_dit": True, "enable_proj": True}
SETTINGS = {
    "lm": {"enable_lm": True, "r": 4, "alpha": 8},
    "dit": {"enable_dit": True},  # the rest is left to the authors' defaults
    "proj": {"enable_proj": True, "r": 3, "alpha": 2},
    # Some parts of fused linears, and one half of the time embedding.
    "some": ALL_PARTS
    | {
        "r": 1,
        "alpha": 1,
        "target_modules_lm": ["v_proj", "up_proj"],
        "target_modules_dit": ["k_proj", "linear_2"],
        "target_proj_modules": ["res_to_dit_proj"],
    },
    "all": ALL_PARTS
    | {
        "r": 16,
        "alpha": 32,
        "dropout": 0.1,
        "target_modules_lm": LAYER,
        "target_modules_dit": [*LAYER, "in_proj", "cond_proj", "out_proj", "linear_1", "linear_2"],
        "target_proj_modules": [*PROJECTIONS, "stop_proj"],
    },
}


def write_lora(folder, checkpoint, settings, seed=0):
    from tests.oracle import Oracle

    shapes = Oracle(checkpoint, settings).model.get_lora_state_dict()
    return _save(folder, settings, {name: t.shape for name, t in shapes.items()}, seed)


def write_lora_alone(folder, checkpoint, rank, seed=0):
    """Writes an adapter on every layer of both LMs and the DiT, and on the projections."""
    settings = SETTINGS["all"] | {"r": rank, "target_proj_modules": PROJECTIONS}
    shapes = {}
    for name, weight in load_file(checkpoint / "model.safetensors").items():
        *path, leaf = name.split(".")
        in_part = path[0] in ("base_lm", "residual_lm", "feat_decoder")
        is_target = path[-1] in (settings["target_modules_dit"] if in_part else PROJECTIONS)
        if leaf == "weight" and is_target:
            stem = ".".join(path)
            shapes[f"{stem}.lora_A"] = rank, weight.shape[1]
            shapes[f"{stem}.lora_B"] = weight.shape[0], rank
    return _save(folder, settings, shapes, seed)


def _save(folder, settings, shapes, seed):
    """Saves random factors.

    Each update is about a fifth of its layer's output, so that leaving out any one shows.
    """
    folder.mkdir(parents=True, exist_ok=True)
    random = torch.Generator().manual_seed(seed)
    gain = 0.2 * settings.get("r", 8) / settings.get("alpha", 16)
    tensors = {
        name: torch.randn(tuple(shape), generator=random)
        * (gain if name.endswith("B") else 1)
        / shape[1] ** 0.5
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "lora_weights.safetensors")
    config = {"base_model": "/the/trainers/disk/VoxCPM2", "lora_config": settings}
    (folder / "lora_config.json").write_text(json.dumps(config))
    return folder
