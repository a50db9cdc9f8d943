"""What `say` tells on standard error: skipped words, chapters, unknown voices and the outcome."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import regex

from voxcpm2_talker.books.dubbing import Misfit
from voxcpm2_talker.books.formats.subtitles import clock
from voxcpm2_talker.books.recording import Recording
from voxcpm2_talker.text.documents.document import Skipped
from voxcpm2_talker.voices.built_in import BUILT_IN_VOICES
from voxcpm2_talker.voices.catalogue import unknown_voice
from voxcpm2_talker.voices.mapped import clips_from_environment
from voxcpm2_talker.voices.saved import store_folder
from voxcpm2_talker.voices.store import StoreReader
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

# A terminal would obey these, or reorder the line for them.
CONTROL = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]")
WIDTH = 100


def escaped(line: str) -> str:
    """Returns the line with its control characters as JSON writes them."""
    return CONTROL.sub(lambda character: f"\\u{ord(character[0]):04x}", line)


def tell(lines: Iterable[str]) -> None:
    for line in lines:
        print(escaped(line), file=sys.stderr)


def on_skipped(skipped: Iterable[Skipped]) -> Iterator[str]:
    """Lists every skipped text under its reason. One that recurs is given once, with its count."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for each in skipped:
        groups[each.reason][" ".join(each.text.split())] += 1
    for reason, texts in groups.items():
        yield f"Not read: {reason}" + (f" ({texts.total()})" if texts.total() > 1 else "")
        yield from _packed(t if n == 1 else f"{t} ({n} times)" for t, n in texts.items() if t)


def _packed(items: Iterable[str]) -> Iterator[str]:
    """Puts as many items on a line as fit. None is wrapped, so that a search finds its words."""
    line = ""
    for item in items:
        if line and len(line) + len(item) + 3 > WIDTH:
            yield line
            line = ""
        line += f" | {item}" if line else f"  {item}"
    if line:
        yield line


def on_chapters(titles: list[str]) -> Iterator[str]:
    if len(titles) > 1:
        yield "Chapters, as --chapters counts them:"
        yield from _packed(f"{n}: {title or '(untitled)'}" for n, title in enumerate(titles, 1))


def on_voices(names: Iterable[str | None]) -> Iterator[str]:
    """Names the voices that this machine lacks. A preview goes on, since another may speak."""
    known = {DEFAULT_VOICE, *BUILT_IN_VOICES, *map(key_of, clips_from_environment())}
    unknown = [name for name in dict.fromkeys(names) if key_of(name) not in known]
    if unknown:
        known.update(StoreReader(store_folder()).voices())
    for name in unknown:
        if key_of(name) not in known:
            yield f"A real run would be refused: {unknown_voice(name, known)}"


def on_recording(made: Recording) -> Iterator[str]:
    kept = made.segments - len(made.made)
    yield f"{len(made.made)} segments were made, and {kept} were kept in {made.parts}"
    if made.cut_short:
        numbers = ", ".join(map(str, made.cut_short))
        yield f"A segment ended at its length limit, so it may be cut short: {numbers}"
    for index, heard in made.misheard.items():
        yield f"Segment {index} stays bad. It was heard as {heard!r}"
    if made.misheard:
        yield f"To try those again, add --redo {','.join(map(str, made.misheard))}"
    yield from map(_on_misfit, made.misfits)
    if made.misfits:
        yield "To fit those, shorten their text, give them more time or raise --max-speed"


def _on_misfit(misfit: Misfit) -> str:
    faults = [f"starts {misfit.delay:.2f} s late"] if misfit.delay else []
    faults += [f"overruns by {misfit.overrun:.2f} s"] if misfit.overrun else []
    segments = ",".join(map(str, misfit.segments))
    where = f"Cue {misfit.cue} at {clock(misfit.start, '.')} (segment {segments})"
    return f"{where} {' and '.join(faults)}: {misfit.text}"
