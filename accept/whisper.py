"""Whisper listens to a batch of takes: `python -m accept.whisper MODEL WHISPER`."""

import sys

from accept.run import CANNOT_RUN
from voxcpm2_talker import Engine, Speech
from voxcpm2_talker.cli.bench.report.table import grid
from voxcpm2_talker.cli.doctor import transcription
from voxcpm2_talker.cli.doctor.transcription import MAX_PATCHES, Transcriber, word_errors

SENTENCES = transcription.SENTENCES[:4]
MAX_ERRORS = 2  # in a sentence. Whisper mishears a word now and then; another's take has over 4


def main(model: str, whisper: str) -> int:
    try:
        transcribe = Transcriber(whisper)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        print(f"Listening needs {whisper}. Download it, or give its folder as `WHISPER`: {cause}")
        return CANNOT_RUN
    engine = Engine(model, max_batch_size=len(SENTENCES))
    takes = engine.speak_many(SENTENCES, seed=0, max_new_tokens=MAX_PATCHES)
    pairs = zip(SENTENCES, takes, strict=True)
    rate = engine.sample_rate
    rows = [judge(text, take, take.error or transcribe(take.audio, rate)) for text, take in pairs]
    print(f"A take must stop by itself, and have at most {MAX_ERRORS} wrong words.\n")
    print(grid([("Text", "Heard", "Wrong words", "Ended by", "Result"), *rows]))
    return int(any(row[-1] != "ok" for row in rows))


def judge(text: str, take: Speech, heard: str) -> tuple[str, ...]:
    errors = word_errors(text, heard)
    result = "ok" if errors <= MAX_ERRORS and take.finish_reason == "stop" else "FAILED"
    return text, " ".join(heard.split())[:100], str(errors), str(take.finish_reason), result


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
