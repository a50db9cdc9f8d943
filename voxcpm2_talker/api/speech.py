"""What the Python API returns."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.files import check_not_an_input, write_audio
from voxcpm2_talker.step.plan import FinishReason
from voxcpm2_talker.synthesis.words import Word


@dataclass(frozen=True, kw_only=True, eq=False)
class Speech:
    """The audio of a whole text, or one chunk of a stream."""

    audio: Samples  # mono, from -1 to 1
    sample_rate: int
    seed: int  # gives this speech again
    finish_reason: FinishReason | None  # None in every chunk but a stream's last
    error: str | None = None
    words: tuple[Word, ...] = ()  # in a stream, those of the segment that this chunk ends
    _inputs: tuple[Path, ...] = field(default=(), repr=False)  # the clips that it was made from

    @property
    def seconds(self) -> float:
        return len(self.audio) / self.sample_rate

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes wav, flac, mp3 or ogg, by the name's ending. Refuses a clip that was an input."""
        check_not_an_input(Path(path), self._inputs)
        write_audio(Path(path), self.audio, self.sample_rate)
