"""`say`'s progress bar."""

from typing import NoReturn

from tqdm import tqdm


def progress_bar(pieces: int) -> "tqdm[NoReturn]":
    """Pieces end in bursts, so only the mean of the whole run gives the time that is left."""
    return tqdm(desc="Speaking", total=pieces, unit="piece", delay=1, miniters=0, smoothing=0)
