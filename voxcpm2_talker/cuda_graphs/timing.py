"""Times a decode pass's stages at start-up, so that even the first callers are judged rightly."""

from collections.abc import Callable

from voxcpm2_talker.scheduling.costs import USUAL_EVALUATIONS, StepCosts

WIDE = 4  # rows, where the batch has as many
HOST_SECONDS = 1e-3
# A position's arithmetic over a decode row's, at full size. Real steps correct these.
TEXT_SHARE, CLIP_SHARE = 0.04, 0.12
LEAST_SHARE = 1e-3  # of a stage's time, for a part of it that is lost in the noise

Timer = Callable[[int], list[float]]  # of the LMs, one evaluation and the VAE, for so many rows


def measure_costs(time_stages: Timer, max_rows: int) -> StepCosts:
    wide = min(WIDE, max_rows)
    alone = _quickest(time_stages, 1)
    together = _quickest(time_stages, wide) if wide > 1 else alone
    parts = []
    for one, several in zip(alone, together, strict=True):
        row = max(LEAST_SHARE * one, min(0.9 * one, (several - one) / max(1, wide - 1)))
        parts += [one - row, row]
    costs = StepCosts(HOST_SECONDS, *parts, 0, 0)  # type: ignore[call-arg]
    row = costs.of_row(USUAL_EVALUATIONS)
    return costs._replace(text_position=TEXT_SHARE * row, clip_position=CLIP_SHARE * row)


def _quickest(time_stages: Timer, rows: int) -> list[float]:
    """Of two, since a first pass pays for its memory."""
    return list(map(min, time_stages(rows), time_stages(rows)))
