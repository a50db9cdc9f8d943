"""Fills Numba's caches and writes bytecode before the workers start: `python -m tests.warm`.

Two processes that compile librosa at once can leave a cache that crashes all who call it.
"""

import os
import sys
from multiprocessing import Process


def compile_librosa_and_the_tests():
    os.environ["NUMBA_OPT"] = "0"  # in half the time, and the tests give it little to do
    import librosa
    import pytest

    tone = librosa.tone(220, duration=1).astype("float32")
    librosa.yin(tone, fmin=60, fmax=400)
    librosa.feature.rms(y=tone)
    pytest.main(["--collect-only", "-p", "no:terminal", "-o", "addopts="])  # the run reports errors


def compile_kernels():
    from voxcpm2_talker import Engine

    Engine("demo", device="cpu")


if __name__ == "__main__":
    jobs = [Process(target=job) for job in (compile_librosa_and_the_tests, compile_kernels)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    sys.exit(any(job.exitcode for job in jobs))
