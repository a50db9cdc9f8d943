"""Checks a new prompt, makes its state, and encodes its clips as their positions come up."""

import torch
from torch import Tensor

from voxcpm2_talker.core.voice_cache import VoiceCache
from voxcpm2_talker.cuda_graphs.decoder_pool import DecoderPool
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.state.clip import PendingClip
from voxcpm2_talker.state.request_state import RequestState
from voxcpm2_talker.step.plan import Prompt, cache_key, fingerprint, is_encoded, patches_in

PRIMING_PATCHES = 3  # of a continued clip, which prime the VAE decoder and are never emitted
REFERENCE_MARKERS = 2  # one token on each side of the clip
# Fixed, so that a clip's patches are the same however a scheduler splits its prompt.
ENCODER_PATCHES = 8


class ClipEncoder:
    def __init__(self, model: VoxCPM2, shape: CacheShape, decoders: DecoderPool) -> None:
        self._model = model
        self._shape = shape
        self._decoders = decoders
        self.voices = VoiceCache()

    def new_state(self, req_id: str, prompt: Prompt) -> RequestState:
        self._check(prompt)
        config = self._model.config
        positions = prompt.is_audio.nonzero().flatten().tolist()
        split = patches_in(prompt.reference, config.samples_in)
        parts = (
            (prompt.reference, prompt.reference_hash, positions[:split]),
            (prompt.continuation, prompt.continuation_hash, positions[split:]),
        )
        clips = [
            PendingClip(
                cache_key(prompt, name or fingerprint(samples)),
                samples,
                held,
                is_continued=bool(index),
            )
            for index, (samples, name, held) in enumerate(parts)
            if held
        ]
        prefix = split + REFERENCE_MARKERS if split else 0
        shared = prefix - prefix % self._shape.block_size
        patch_shape = config.patch_size, config.feat_dim
        lora = self._model.adapters.number_of(prompt.lora)
        state = RequestState(req_id, prompt, clips, patch_shape, shared, lora)
        self._decoders.add(state.identity)
        return state

    def _check(self, prompt: Prompt) -> None:
        """Refuses values that would become bad indices on the device, and end every request."""
        ids = prompt.token_ids
        size = self._model.config.samples_in
        if not 0 <= ids.min() <= ids.max() < self._model.config.vocab_size:
            raise ValueError("a token id is outside the vocabulary")
        if not 1 <= prompt.max_patches <= self._shape.max_length - len(prompt):
            raise ValueError("the prompt and max_patches do not fit the context")
        clips = prompt.reference, prompt.continuation
        patches = sum(patches_in(clip, size) for clip in clips)
        if not all(map(self._is_whole, clips)) or patches != prompt.is_audio.sum():
            raise ValueError("the clips do not fill the prompt's audio positions")

    def _is_whole(self, clip: Tensor) -> bool:
        config = self._model.config
        if is_encoded(clip):
            return clip.shape[1:] == (config.patch_size, config.feat_dim)
        return len(clip) % config.samples_in == 0

    @torch.inference_mode()
    def warm_up(self) -> None:
        """Encodes silence and primes a decoder, so that no caller waits for a library's set-up."""
        silence = torch.zeros(ENCODER_PATCHES * self._model.config.samples_in)
        patches, _ = self._model.encode_clip(silence, None)
        self._model.decoder_state_after(patches[-PRIMING_PATCHES:])

    def encode_until(self, state: RequestState, stop: int) -> None:
        """Encodes the clip positions before `stop`.

        Encoding a whole clip at once would stall every other stream.
        """
        while state.clips and (clip := state.clips[0]).next_position < stop:
            known = self.voices.find(clip.name)
            state.add_clip_patches(
                self._encode_more(clip) if known is None else known[clip.num_encoded :]
            )
            if clip.num_encoded == len(clip.positions):
                self._complete(state, clip, is_new=known is None)

    def _encode_more(self, clip: PendingClip) -> Tensor:
        model = self._model
        size = self._model.config.samples_in
        if is_encoded(clip.samples):
            return clip.samples[clip.num_encoded :].to(model.config.dtype).float()
        samples = clip.samples[clip.num_encoded * size :][: ENCODER_PATCHES * size]
        patches, clip.encoder_state = model.encode_clip(samples, clip.encoder_state)
        return patches.to(model.config.dtype).float().cpu()

    def _complete(self, state: RequestState, clip: PendingClip, is_new: bool) -> None:
        patches = state.patches[clip.positions]
        if is_new:
            self.voices.keep(clip.name, patches)
        if clip.is_continued:
            primed = self._model.decoder_state_after(patches[-PRIMING_PATCHES:])
            self._decoders[state.identity].copy_(primed)
