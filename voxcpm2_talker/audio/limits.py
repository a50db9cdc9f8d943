"""The limits on a clip, and the sample rates in which speech is given."""

from voxcpm2_talker.errors import RequestError

MAX_SECONDS = 60
MAX_UPLOAD_MEBIBYTES = 512  # an hour of 16-bit mono at 48 kHz, or of any lossy format
RATES = range(4_000, 192_001)
MAX_CHANNELS = 8
OUTPUT_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)


def check_format(rate: int, channels: int) -> None:
    if rate not in RATES:
        raise RequestError(f"ref_audio's rate, {rate} Hz, is not from {RATES[0]} to {RATES[-1]}")
    if not 1 <= channels <= MAX_CHANNELS:
        raise RequestError(f"ref_audio has {channels} channels; the limit is {MAX_CHANNELS}")
