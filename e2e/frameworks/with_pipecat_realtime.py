"""Pipecat's `OpenAIRealtimeTTSService`, in a call whose first reply is interrupted.

Pipecat 1.19 needs `pipecat-resampler`, which not every package index has. So it runs on the
dependencies of the version in requirements.txt, and this pipeline never changes the rate.
"""

# ruff: noqa: E402
import sys
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(sys.prefix, "pipecat-1.19")))
sys.modules["pipecat_resampler"] = SimpleNamespace(Resampler=None, StreamResampler=None)

from pipecat.services.openai.tts import OpenAIRealtimeTTSService
from pipecat_call import PATIENT, Speaker, call
from report import VOICE, run


async def main(url, text, first, seconds):
    tts = OpenAIRealtimeTTSService(
        base_url=f"{url.replace('http', 'ws')}/v1/realtime",
        settings=OpenAIRealtimeTTSService.Settings(voice=VOICE),
        **PATIENT,
    )
    return await call(tts, Speaker(24_000), first, float(seconds), text)


if __name__ == "__main__":
    run(main)
