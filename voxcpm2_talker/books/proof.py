"""Checks a book's segments, by comparing Whisper's transcript of each with its text."""

import threading
from difflib import SequenceMatcher, get_close_matches

import regex
import soxr

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.inputs.lexicon import Lexicon
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.machine.device import pick_device
from voxcpm2_talker.synthesis.fingerprint import digest
from voxcpm2_talker.synthesis.segment import Generation
from voxcpm2_talker.text.language import language_of, named, with_region
from voxcpm2_talker.text.numbers import spell_out

WHISPER = "openai/whisper-base"
RATE = 16_000
WINDOW_SECONDS = 30
MAX_TOKENS = 440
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


class Transcriber:
    def __init__(self, name: str, device: str) -> None:
        from voxcpm2_talker.synthesis.whisper import load_whisper

        self._processor, self._model = load_whisper(name, device)
        self._lock = threading.Lock()
        tokenizer = self._processor.tokenizer
        # "1015" does not say which words were spoken.
        ids = (id for token, id in tokenizer.get_vocab().items() if regex.search("[0-9]", token))
        self._suppressed = [id for id in ids if id < tokenizer.eos_token_id]
        self._suppressed += self._model.generation_config.suppress_tokens or []

    def transcribe(self, samples: Samples, rate: int, language: str | None) -> str:
        is_long = len(samples) > WINDOW_SECONDS * rate
        config = self._model.generation_config
        inputs = self._processor(
            soxr.resample(samples, rate, RATE),
            sampling_rate=RATE,
            return_tensors="pt",
            return_attention_mask=True,
            **({"truncation": False, "padding": "longest"} if is_long else {}),
        ).to(self._model.device)
        is_known = f"<|{language}|>" in getattr(config, "lang_to_id", {})
        with self._lock:
            tokens = self._model.generate(
                **inputs,
                **({"language": language} if is_known else {}),
                suppress_tokens=self._suppressed,
                return_timestamps=is_long,
                max_length=min(MAX_TOKENS, 30 + round(15 * len(samples) / rate)),
            )
        return str(self._processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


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
