"""One request, and whether what came back is plausible speech."""

import asyncio
import io
import re
import time
from dataclasses import dataclass

import httpx
import numpy as np
import soundfile

from e2e.server import ROUTE

CHINESE = re.compile("[\u4e00-\u9fff]")
SECONDS_A_WORD, SECONDS_A_CHINESE_CHARACTER = 0.4, 0.22


@dataclass
class Outcome:
    wait: float
    seconds: float = 0.0
    loudness: float = 0.0  # root mean square
    fault: str | None = None


def fault_in(samples, rate, text):
    words = len(re.findall("[A-Za-z]+", text))
    usual = words * SECONDS_A_WORD + len(CHINESE.findall(text)) * SECONDS_A_CHINESE_CHARACTER
    if rate != 48_000:
        return f"its rate is {rate} Hz"
    if not usual / 3 <= len(samples) / rate <= 2.5 * usual + 1:
        return f"{len(samples) / rate:.1f} s is an implausible length"
    if not np.isfinite(samples).all():
        return "it is not finite"
    if samples.std() < 0.005:
        return "it is inaudible"
    if (np.abs(samples) > 0.999).mean() > 1e-4:
        return "it is clipped"
    return None


async def speak(client, request):
    began = time.monotonic()
    try:
        while (response := await client.post(ROUTE, json=request)).status_code == 429:
            await asyncio.sleep(int(response.headers["Retry-After"]))
        if response.status_code != 200:
            return Outcome(
                time.monotonic() - began, fault=f"{response.status_code} {response.text}"
            )
        samples, rate = soundfile.read(io.BytesIO(response.content))
    except (httpx.HTTPError, soundfile.LibsndfileError) as error:
        return Outcome(time.monotonic() - began, fault=repr(error))
    fault = fault_in(samples, rate, request["input"])
    if response.headers.get("x-finish-reason") == "length":
        fault = "it ran to its limit"
    fault = fault and f"{request['input']!r}, seed {request['seed']}: {fault}"
    return Outcome(time.monotonic() - began, len(samples) / rate, samples.std(), fault)
