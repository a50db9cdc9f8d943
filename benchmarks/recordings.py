"""Measures the memory that a recording takes, and a live stream's gaps while one is prepared."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import psutil

from benchmarks import turns
from e2e.server import running
from tests.sounds import phone_m4a
from voxcpm2_talker.client.api import SPEECH, Client

TEXT = "The next train leaves platform four at ten fifteen. " * 4
BYTES_A_SECOND = 2 * 48_000
SAMPLING_SECONDS = 0.05


def write_recording(path: Path, minutes: int) -> None:
    """Writes a phone's m4a, by repeating one encoded minute."""
    path.write_bytes(phone_m4a(seconds=60))
    with av.open(path.rename(path.with_suffix(".mp4"))) as minute, av.open(path, "w") as whole:
        track = whole.add_stream_from_template(minute.streams.audio[0])
        packets = [bytes(packet) for packet in minute.demux(audio=0) if packet.size]
        for index in range(minutes * 60 * 44_100 // 1024):
            packet = av.Packet(packets[index % len(packets)])
            packet.stream = track
            packet.pts = packet.dts = index * 1024
            whole.mux(packet)


@contextmanager
def adding(recording: Path, *flags: str) -> Iterator[psutil.Popen]:
    command = [sys.executable, "-m", "voxcpm2_talker", "voices", "add", "a", str(recording)]
    with psutil.Popen([*command, "--consent=y", *flags], stdout=subprocess.DEVNULL) as process:
        yield process
    assert process.returncode == 0


def peak_megabytes(command: psutil.Popen, *roots: psutil.Process) -> list[int]:
    """Returns the peak memory of the command and of each root, with their children."""
    peaks = [0] * (1 + len(roots))
    while command.poll() is None:
        for index, root in enumerate([command, *roots]):
            with suppress(psutil.NoSuchProcess):
                # A child shares its parent's memory until it has started its own program.
                others = [c for c in root.children(True) if c.cmdline() != root.cmdline()]
                size = sum(process.memory_info().rss for process in [root, *others])
                peaks[index] = max(peaks[index], size >> 20)
        time.sleep(SAMPLING_SECONDS)
    return peaks


def listen(client: Client, goes_on: Callable[[], bool]) -> tuple[int, int]:
    """Plays streams, and returns the longest wait for a chunk and all silence, in milliseconds."""
    longest = silence = 0.0
    body = {"input": TEXT, "stream_format": "audio", "response_format": "pcm", "seed": 0}
    while goes_on():
        with client.post(SPEECH, body) as response:
            first = response.read1()
            arrived = time.monotonic()
            runs_out = arrived + len(first) / BYTES_A_SECOND
            for chunk in iter(response.read1, b""):
                now = time.monotonic()
                longest = max(longest, now - arrived)
                silence += max(0, now - runs_out)
                runs_out = max(runs_out, now) + len(chunk) / BYTES_A_SECOND
                arrived = now
    return round(1e3 * longest), round(1e3 * silence)


def upload(recording: Path, client: Client, server: psutil.Process) -> list[float]:
    began = time.monotonic()
    with adding(recording, f"--url={client.url}") as command, ThreadPoolExecutor(1) as thread:
        gaps = thread.submit(listen, client, lambda: command.returncode is None)
        return [*peak_megabytes(command, server), time.monotonic() - began, *gaps.result()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, nargs="+", default=[6, 60])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        serve = ["voxcpm2-talker", "serve", "demo", "--engine", "embedded"]
        with running(serve, folder / "server", VLLM_LOGGING_LEVEL="INFO") as server:
            client = Client(server.url)
            client.speech({"input": TEXT})
            memory = "To a folder, MB", "Client, MB", "Server and child, MB"
            turns.print_heads("Minutes", *memory, "Upload, s", "Longest gap, ms", "Silence, ms")
            end = time.monotonic() + 10
            turns.print_row("No upload", *[""] * 4, *listen(client, lambda: time.monotonic() < end))
            for minutes in args.minutes:
                write_recording(recording := folder / f"{minutes}.m4a", minutes)
                with adding(recording, f"--store={folder}/store") as command:
                    local = peak_megabytes(command)
                served = upload(recording, client, psutil.Process(server.process.pid))
                turns.print_row(minutes, *local, *served)


if __name__ == "__main__":
    main()
