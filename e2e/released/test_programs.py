"""Runs the examples of the released docs, which `programs/` holds as they were printed.

Only the port and the model change. Do not edit a program to make it pass: users have copied it.
"""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import av
import pytest

import voxcpm2_talker
from e2e.server import BIN, running
from tests.books.epubs import files_of, write_epub
from tests.loras import write_lora_alone
from voxcpm2_talker.cli import main

PROGRAMS = Path(__file__).with_name("programs")
PACKAGE = Path(voxcpm2_talker.__file__).parent
CLIP = PACKAGE / "demo/low_voice.wav"
FRAMEWORKS_PYTHON = BIN.parent / "frameworks/bin/python"  # `make test` installs it
AUDIO_OUTPUTS = {
    "books_say.sh": ["book.m4b"],
    "clients_openai.py": ["hello.mp3"],
    "demo_say.sh": ["out.wav"],
    "long_text_say.sh": ["book.mp3"],
    "lora_curl.sh": ["anna.wav"],
    "python_book.py": ["book.m4b"],
    "python_engine.py": ["out.flac"],
    "readme_curl.sh": ["hello.wav"],
    "readme_engine.py": ["hello.wav"],
    "readme_openai.py": ["hello.mp3"],
    "readme_say.sh": ["out.wav", "book.m4b"],
    "requests_curl.sh": ["out.wav"],
    "voices_command.sh": ["low.wav"],
    "voices_curl.sh": ["low.wav"],
    "voices_speak.sh": ["out.wav"],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    write_lora_alone(folder / "anna", PACKAGE / "demo", rank=2)
    variables = {
        "VOXCPM2_TALKER_LORAS": json.dumps({"anna": str(folder / "anna")}),
        "VOXCPM2_TALKER_VOICES": json.dumps({"anna": str(CLIP)}),
    }
    command = ["voxcpm2-talker", "serve", "demo", "--engine", "embedded"]
    with running(command, folder, **variables) as server:
        yield server


@pytest.fixture(autouse=True)
def user_folder(tmp_path, monkeypatch):
    """Enters a folder that holds the files which the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path / "store"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("CURL_HOME", str(tmp_path))
    Path(".curlrc").write_text("fail\n")  # so that an error status fails the script
    Path("voxcpm2_talker").symlink_to(PACKAGE)
    shutil.copy(CLIP, "my_voice.wav")
    Path("book.txt").write_text("Good morning.\n\nPlease wait.\n")
    pages = {"one.xhtml": "<h1>One</h1><p>Good morning.</p>"}
    write_epub(tmp_path / "book.epub", files_of(pages, {"one.xhtml": "One"}))


def read_program(name, server):
    return (PROGRAMS / name).read_text().replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")


def run_shell(script):
    """Runs curl in bash, and our commands in this process, which saves importing torch for each."""
    for command in re.split(r"^(?=curl|voxcpm2-talker)", script, flags=re.M)[1:]:
        if command.startswith("curl"):
            subprocess.run(["bash", "-ec", command], check=True, timeout=180)
            continue
        arguments = shlex.split(command.replace("\\\n", "").replace("| less", ""), comments=True)
        if arguments[1] == "say" and "--model" not in arguments:
            arguments += ["--model", "demo"]
        assert main(arguments[1:]) == 0, command


def audio_seconds(path):
    with av.open(path) as container:
        return sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))


@pytest.mark.parametrize("name", AUDIO_OUTPUTS)
def test_an_example_writes_its_audio(server, name):
    program = read_program(name, server)
    if name.endswith(".py"):
        exec(compile(program, name, "exec"), {})
    else:
        run_shell(program)
    for output in AUDIO_OUTPUTS[name]:
        assert audio_seconds(output) > 0.1


def test_the_agent_examples_run(server):
    """The examples for Pipecat and LiveKit only make a client. Cartesia's uses the socket."""
    names = "agents_pipecat.py", "agents_livekit.py", "agents_cartesia.py"
    program = "".join(read_program(name, server) for name in names) + "assert len(audio) > 4000"
    subprocess.run([FRAMEWORKS_PYTHON, "-c", program], check=True, timeout=300)


def test_the_batch_example_is_spoken(server):
    body = json.loads(read_program("clients_batch.json", server))
    results = server.http.post("/v1/audio/speech/batch", json=body).json()["results"]
    assert [bool(result.get("audio_data")) for result in results] == [True, True]


def test_the_variable_maps_a_voice(server):
    assert "anna" in server.http.get("/v1/audio/voices").json()["voices"]
