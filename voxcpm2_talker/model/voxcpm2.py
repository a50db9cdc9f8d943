"""The whole network. Attribute names follow the checkpoint's tensor names."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.model.flow import FlowMatching
from voxcpm2_talker.model.language_model import LanguageModel
from voxcpm2_talker.model.linear import Linear, empty_embedding
from voxcpm2_talker.model.lora import PLAIN, Adapters, LoraBatch
from voxcpm2_talker.model.ops import Ops
from voxcpm2_talker.model.packing.packer import Packer
from voxcpm2_talker.model.transformer import Attend, LocalTransformer
from voxcpm2_talker.model.vae import AudioVAE


class BaseLM(LanguageModel):
    def __init__(self, config: ModelConfig, ops: Ops) -> None:
        super().__init__(config.base_lm, config, ops, first_cache_layer=0)
        self.embed_tokens = empty_embedding(config.vocab_size, config.base_lm.hidden)


class LocalEncoder(nn.Module):
    def __init__(self, config: ModelConfig, ops: Ops) -> None:
        super().__init__()
        self.special_token = nn.Parameter(torch.empty(1, 1, 1, config.encoder.hidden))
        self.in_proj = Linear(config.feat_dim, config.encoder.hidden)
        self.encoder = LocalTransformer(config.encoder, 1 + config.patch_size, config.dtype, ops)

    def forward(self, patches: Tensor) -> Tensor:
        summary = self.special_token.squeeze(0).expand(len(patches), 1, -1)
        hidden: Tensor = self.encoder(torch.cat([summary, self.in_proj(patches)], 1), range(1))
        return hidden.squeeze(1)


class Quantiser(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.in_proj = Linear(config.base_lm.hidden, config.quantiser_dim)
        self.out_proj = Linear(config.quantiser_dim, config.base_lm.hidden)
        self.scale = config.quantiser_scale

    def forward(self, hidden: Tensor) -> Tensor:
        levels = torch.round(self.in_proj(hidden).tanh() * self.scale)
        out: Tensor = self.out_proj(levels / self.scale)
        return out


class VoxCPM2(nn.Module):
    packer: Packer  # records how the weights were packed, once they are loaded

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.ops = ops = Ops()
        hidden = config.base_lm.hidden
        self.feat_encoder = LocalEncoder(config, ops)
        self.enc_to_lm_proj = Linear(config.encoder.hidden, hidden)
        self.base_lm = BaseLM(config, ops)
        self.fsq_layer = Quantiser(config)
        self.fusion_concat_proj = Linear(2 * hidden, hidden)
        self.residual_lm = LanguageModel(config.residual_lm, config, ops, config.base_lm.layers)
        self.lm_to_dit_proj = Linear(hidden, config.dit.hidden)
        self.res_to_dit_proj = Linear(hidden, config.dit.hidden)
        self.feat_decoder = FlowMatching(config, ops)
        self.stop_proj = Linear(hidden, hidden)
        self.stop_head = Linear(hidden, 2, bias=False)
        self.audio_vae = AudioVAE(config.vae, ops, config.dtype)
        self.adapters = Adapters({}, torch.device("cpu"), config.dtype)

    @property
    def device(self) -> torch.device:
        return self.base_lm.norm.weight.device

    def embed_patches(self, patches: Tensor, lora: LoraBatch = PLAIN) -> Tensor:
        """Embeds patches for the LMs: [rows, patch_size, feat_dim] -> [rows, hidden]"""
        return lora(self.enc_to_lm_proj, self.feat_encoder(patches))

    def run_lms(
        self,
        token_ids: Tensor,
        is_audio: Tensor,
        audio: Tensor,
        positions: Tensor,
        attend: Attend,
        lora: LoraBatch = PLAIN,
    ) -> tuple[Tensor, Tensor]:
        """Returns both LMs' outputs. `audio` holds embedded patches, used only where `is_audio`."""
        is_audio = is_audio.unsqueeze(1)
        text = self.base_lm.embed_tokens(token_ids) * self.config.embedding_scale
        base = self.base_lm(torch.where(is_audio, audio, text), positions, attend, lora)
        base = torch.where(is_audio, self.fsq_layer(base), base)
        fused = lora(
            self.fusion_concat_proj, torch.cat([base, audio.masked_fill(~is_audio, 0)], -1)
        )
        return base, self.residual_lm(fused, positions, attend, lora)

    def context(
        self, base: Tensor, residual: Tensor, previous: Tensor, lora: LoraBatch = PLAIN
    ) -> Tensor:
        """Returns the solver's context, from both LMs' outputs and the previous patch."""
        tokens = [lora(self.lm_to_dit_proj, base), lora(self.res_to_dit_proj, residual)]
        return self.feat_decoder.estimator.context(torch.stack(tokens, 1), previous, lora)

    def wants_to_stop(self, base: Tensor, lora: LoraBatch = PLAIN) -> Tensor:
        go_on, stop = lora(self.stop_head, F.silu(lora(self.stop_proj, base))).unbind(-1)
        return torch.gt(stop, go_on)

    def encode_clip(self, samples: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Encodes samples to [patches, patch_size, feat_dim], and returns the next state too."""
        frames, state = self.audio_vae.encoder.encode(samples.to(self.device), state)
        return frames.reshape(-1, self.config.patch_size, self.config.feat_dim), state

    def decoder_state_after(self, patches: Tensor) -> Tensor:
        """Returns the VAE decoder's state after it has decoded `patches`."""
        decoder = self.audio_vae.decoder
        silence = torch.zeros(1, decoder.state_size, device=self.device)
        _, state = decoder.decode(patches.to(self.device).flatten(0, 1).unsqueeze(0), silence)
        return state.squeeze(0)
