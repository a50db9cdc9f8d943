"""Checks a book's segments, by comparing Whisper's transcript of each with its text."""

from difflib import SequenceMatcher, get_close_matches

import regex

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.inputs.lexicon import Lexicon
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.machine.device import pick_device
from voxcpm2_talker.synthesis.fingerprint import digest
from voxcpm2_talker.synthesis.recognition.transcriber import Transcriber
from voxcpm2_talker.synthesis.segment import Generation
from voxcpm2_talker.text.language import language_of, named, with_region
from voxcpm2_talker.text.numbers import spell_out

UNKNOWN = "0"  # stands for a word whose sound its letters do not tell
WORD = regex.compile(
    r"(?V1)\p{Han}|\p{Hira}|\p{Kana}|\p{Thai}|[[\w\p{M}]--[\p{Han}\p{Hira}\p{Kana}]]+"
)
PHONEMES = regex.compile(r"\{[^{}]{1,60}\}")
SOUND = regex.compile(r"\[[A-Za-z -]{1,30}\]")
MAX_MISHEARD = 0.15  # of the letters: Whisper spells names and homophones its own way
MIN_WORD = 3  # letters, of a word that counts if it is missing or extra


class Checker:
    """Judges the generations of one book, whose audio has this sample rate."""

    def __init__(self, whisper: str, device: str | None, request: Request, rate: int) -> None:
        self._transcriber = Transcriber(whisper, str(pick_device(device)))
        self._whisper = whisper
        self._language = named(request.language) or language_of(request.text)
        self._rate = rate

    def transcript_name(self, part: str) -> str:
        """Names the note that keeps a part's transcript."""
        return digest(part, self._whisper, self._language)

    def transcribe(self, samples: Samples) -> str:
        return self._transcriber.transcribe(samples, self._rate, self._language)

    def badness(self, generation: Generation, transcript: str) -> float:
        """Scores a transcript, in which the lexicon's words may sound like anything."""
        request = generation.written
        text = request.text
        if isinstance(request.lexicon, Lexicon):
            text = request.lexicon.respell(text, lambda _: f"{{{UNKNOWN}}}")
        if request.normalize:
            text = spell_out(text, with_region(self._language, request.language))
        return badness(text, transcript)


def badness(expected: str, transcript: str) -> float:
    """Returns 1 or more if a word is missing or extra, or if too many letters are wrong."""
    wanted = _words(SOUND.sub(" ", PHONEMES.sub(f" {UNKNOWN} ", expected)))
    got = _words(transcript)
    misheard = whole_words = 0.0
    for _, start, end, first, last in SequenceMatcher(None, wanted, got, False).get_opcodes():
        ours, theirs = "".join(wanted[start:end]), "".join(got[first:last])
        if _has_figures(ours) and theirs:  # they may be said in any number of words
            others = (w for w in wanted[start:end] if len(w) >= MIN_WORD and not _has_figures(w))
            whole_words += sum(not get_close_matches(word, got[first:last]) for word in others)
            continue
        size = max(len(ours), len(theirs))
        misheard += size * (1 - SequenceMatcher(None, ours, theirs, False).ratio())
        whole_words += not (ours and theirs) and size >= MIN_WORD
    return whole_words + misheard / (MAX_MISHEARD * max(20, sum(map(len, wanted))))


def _has_figures(text: str) -> bool:
    return any(map(str.isdecimal, text))


def _words(text: str) -> list[str]:
    return WORD.findall(regex.sub("['\u2019]", "", text.casefold()))
