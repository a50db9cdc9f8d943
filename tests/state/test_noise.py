"""Drawing ahead, and several patches at once, must not change a seed's noise."""

import pytest
import torch

from voxcpm2_talker.state.noise import PATCHES_PER_DRAW, Noise


@pytest.mark.parametrize("draws_ahead", [0, 3])
@pytest.mark.parametrize(("frames", "channels"), [(4, 64), (2, 8), (3, 7), (1, 5)])
def test_it_is_what_a_draw_for_each_patch_gives(frames, channels, draws_ahead):
    noise, generator = Noise(7, frames, channels), torch.Generator().manual_seed(7)
    for _ in range(3 * PATCHES_PER_DRAW):
        for _ in range(draws_ahead):
            noise.draw_ahead()
        want = torch.randn(1, channels, frames, generator=generator).mT
        assert torch.equal(torch.from_numpy(noise.ready[0]), want)
        noise.advance()
