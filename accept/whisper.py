"""Checks a batch of generations with Whisper: `python -m accept.whisper MODEL WHISPER`."""

import sys

from accept.run import CANNOT_RUN
from voxcpm2_talker import Engine, Speech
from voxcpm2_talker.cli.bench.report.table import grid
from voxcpm2_talker.cli.doctor import transcription
from voxcpm2_talker.cli.doctor.transcription import MAX_PATCHES, Transcriber, word_errors

SENTENCES = transcription.SENTENCES[:4]
MAX_ERRORS = 2  # in a sentence. Whisper errs now and then; another request's audio has over 4


def main(model: str, whisper: str) -> int:
    try:
        transcribe = Transcriber(whisper)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        print(f"This check needs {whisper}. Download it, or give its folder as `WHISPER`: {cause}")
        return CANNOT_RUN
    engine = Engine(model, max_batch_size=len(SENTENCES))
    speeches = engine.speak_many(SENTENCES, seed=0, max_new_tokens=MAX_PATCHES)
    pairs = zip(SENTENCES, speeches, strict=True)
    rate = engine.sample_rate
    rows = [
        judge(text, speech, speech.error or transcribe(speech.audio, rate))
        for text, speech in pairs
    ]
    print(f"A generation must stop by itself, and have at most {MAX_ERRORS} wrong words.\n")
    print(grid([("Text", "Transcript", "Wrong words", "Ended by", "Result"), *rows]))
    return int(any(row[-1] != "ok" for row in rows))


def judge(text: str, speech: Speech, transcript: str) -> tuple[str, ...]:
    errors = word_errors(text, transcript)
    result = "ok" if errors <= MAX_ERRORS and speech.finish_reason == "stop" else "FAILED"
    return text, " ".join(transcript.split())[:100], str(errors), str(speech.finish_reason), result


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
