"""The sizes in a checkpoint's config.json."""

import json
import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch

from voxcpm2_talker.errors import CheckpointError

DTYPES = {
    **dict.fromkeys(("float32", "fp32"), torch.float32),
    **dict.fromkeys(("bfloat16", "bf16"), torch.bfloat16),
    **dict.fromkeys(("float16", "fp16"), torch.float16),
}
# The authors' VAE has these switches. VoxCPM2 uses only these values, and so do we.
FIXED_VAE_SETTINGS = {
    "depthwise": True,
    "use_noise_block": False,
    "cond_type": "scale_bias",
    "cond_out_layer": False,
}


@dataclass(frozen=True)
class RopeConfig:
    theta: float
    factors: list[float]
    magnitude: float


@dataclass(frozen=True)
class TransformerConfig:
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_dim: int
    eps: float
    scale_depth: float | None
    rope: RopeConfig | None


@dataclass(frozen=True)
class VaeConfig:
    encoder_dim: int = 128
    encoder_rates: tuple[int, ...] = (2, 5, 8, 8)
    latent_dim: int = 64
    decoder_dim: int = 2048
    decoder_rates: tuple[int, ...] = (8, 6, 5, 2, 2, 2)
    sr_bin_boundaries: tuple[int, ...] = (20000, 30000, 40000)
    sample_rate: int = 16000
    out_sample_rate: int = 48000


@dataclass(frozen=True)
class ModelConfig:
    base_lm: TransformerConfig
    residual_lm: TransformerConfig
    encoder: TransformerConfig
    dit: TransformerConfig
    vae: VaeConfig
    vocab_size: int
    max_positions: int
    embedding_scale: float
    patch_size: int
    feat_dim: int
    quantiser_dim: int
    quantiser_scale: int
    mean_mode: bool
    dtype: torch.dtype

    @property
    def samples_in(self) -> int:
        """The input samples that are encoded into one patch."""
        return self.patch_size * math.prod(self.vae.encoder_rates)

    @property
    def samples_out(self) -> int:
        """The output samples that are decoded from one patch."""
        return self.patch_size * math.prod(self.vae.decoder_rates)


def read_config(folder: Path) -> ModelConfig:
    path = folder / "config.json"
    try:
        return _model(json.loads(path.read_bytes()))
    except KeyError as error:
        raise CheckpointError(f"{path} is not a VoxCPM2 config: it lacks {error}") from error
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise CheckpointError(f"cannot read {path}: {error}") from error


def _model(raw: dict[str, Any]) -> ModelConfig:
    if raw["architecture"] != "voxcpm2":
        raise ValueError(f"its architecture is {raw['architecture']!r}, not 'voxcpm2'")
    if (dtype := raw.get("dtype", "bfloat16")) not in DTYPES:
        raise ValueError(f"unknown dtype {dtype!r}")
    lm = raw["lm_config"]
    base = _base_lm(lm)
    return ModelConfig(
        base_lm=base,
        residual_lm=replace(
            base,
            layers=raw.get("residual_lm_num_layers", 8),
            rope=None if raw.get("residual_lm_no_rope") else _rope(lm),
        ),
        encoder=_local(base, raw["encoder_config"]),
        dit=_local(base, raw["dit_config"]),
        vae=_vae(raw.get("audio_vae_config") or {}),
        vocab_size=lm["vocab_size"],
        max_positions=lm["max_position_embeddings"],
        embedding_scale=lm["scale_emb"] if lm.get("use_mup", True) else 1.0,
        patch_size=raw.get("patch_size", 4),
        feat_dim=raw.get("feat_dim", 64),
        quantiser_dim=raw.get("scalar_quantization_latent_dim", 512),
        quantiser_scale=raw.get("scalar_quantization_scale", 9),
        mean_mode=raw["dit_config"].get("dit_mean_mode", False),
        dtype=DTYPES[dtype],
    )


def _base_lm(lm: dict[str, Any]) -> TransformerConfig:
    return TransformerConfig(
        layers=lm["num_hidden_layers"],
        hidden=lm["hidden_size"],
        ffn=lm["intermediate_size"],
        heads=lm["num_attention_heads"],
        kv_heads=lm["num_key_value_heads"],
        head_dim=lm.get("kv_channels") or lm["hidden_size"] // lm["num_attention_heads"],
        eps=lm["rms_norm_eps"],
        scale_depth=lm["scale_depth"] if lm.get("use_mup", True) else None,
        rope=None if lm.get("no_rope") else _rope(lm),
    )


def _rope(lm: dict[str, Any]) -> RopeConfig:
    """Reads the LongRoPE settings. The configured maximum length picks the factors."""
    scaling = lm["rope_scaling"]
    original = scaling["original_max_position_embeddings"]
    stretch = lm["max_position_embeddings"] / original
    return RopeConfig(
        theta=lm["rope_theta"],
        factors=scaling["long_factor" if stretch > 1 else "short_factor"],
        magnitude=math.sqrt(1 + math.log(stretch) / math.log(original)),
    )


def _local(base: TransformerConfig, raw: dict[str, Any]) -> TransformerConfig:
    return replace(
        base,
        layers=raw["num_layers"],
        hidden=raw["hidden_dim"],
        ffn=raw["ffn_dim"],
        heads=raw["num_heads"],
        head_dim=raw.get("kv_channels") or raw["hidden_dim"] // raw["num_heads"],
    )


def _vae(raw: dict[str, Any]) -> VaeConfig:
    for key, value in FIXED_VAE_SETTINGS.items():
        if raw.get(key, value) != value:
            raise ValueError(f"audio_vae_config.{key} must be {value!r}")
    given = {field.name: raw[field.name] for field in fields(VaeConfig) if field.name in raw}
    return VaeConfig(**given)
