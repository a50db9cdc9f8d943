"""Fills Numba's caches before the workers start: `python -m tests.warm`.

Two processes that compile librosa at once can leave a cache that crashes all who call it.
"""

from concurrent.futures import ProcessPoolExecutor


def compile_librosa():
    import librosa

    tone = librosa.tone(220, duration=1).astype("float32")
    librosa.yin(tone, fmin=60, fmax=400)
    librosa.feature.rms(y=tone)


def compile_kernels():
    from voxcpm2_talker import Engine

    Engine("demo", device="cpu")


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        for job in [pool.submit(compile_librosa), pool.submit(compile_kernels)]:
            job.result()
