# From the repository's root: docker build -f deploy/Dockerfile -t voxcpm2-talker .
# Then: docker run --gpus all -p 127.0.0.1:8000:8000 -v talker:/data voxcpm2-talker
# With --build-arg EXTRAS=normalize it has the embedded engine, and no vLLM.
FROM python:3.11-slim-bookworm
ARG EXTRAS=serve

# Triton builds its launchers at run time, and vllm-omni imports OpenCV.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev libgl1 libglib2.0-0 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY voxcpm2_talker voxcpm2_talker
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[${EXTRAS}]" \
    && useradd --uid 1000 --home-dir /data --create-home talker

# The weights, the compiled kernels and the saved voices all go to the volume.
ENV HOME=/data NUMBA_CACHE_DIR=/data/numba SPEAKER_SAMPLES_DIR=/data/voices
# GKE mounts the driver here, and does not tell the linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
# `docker stop` kills after 10 s, and an image cannot ask for more. For a longer drain, run it with
# --stop-timeout 60 -e VOXCPM2_TALKER_DRAIN_SECONDS=30.
ENV VOXCPM2_TALKER_DRAIN_SECONDS=4
USER 1000
WORKDIR /data
VOLUME /data
EXPOSE 8000

HEALTHCHECK --start-period=20m --interval=15s --timeout=10s --retries=4 \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["voxcpm2-talker", "serve", "--host", "0.0.0.0"]
CMD ["openbmb/VoxCPM2"]
