"""The command line, short of starting a server."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import pytest
import soundfile

from tests.loopback import serving
from tests.oracle import TEXT, assert_same_audio, cases
from voxcpm2_talker.cli import main


@pytest.mark.parametrize("case", ["both", "instructions", "few steps", "max_new_tokens"])
def test_say(tiny, oracle, clip, tmp_path, capsys, case):
    ours, theirs = cases(clip)[case]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in ours.items()]
    out = tmp_path / "out.wav"
    assert (
        main(["say", TEXT, f"-o={out}", f"--model={tiny}", "--seed=1", "--device=cpu", *flags]) == 0
    )
    printed = capsys.readouterr()
    assert_same_audio(soundfile.read(out)[0], oracle.speak(1, **theirs))
    assert printed.out.endswith(" s, seed 1\n")
    assert ("length limit" in printed.err) == (case == "max_new_tokens")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["", "-o", "out.wav"], "text is empty"),
        (["Hi", "-o", "out.txt"], "must end in one of"),
        (["Hi", "-o", "nowhere/out.wav"], "there is no folder nowhere"),
        (["Hi", "-o", "out.wav", "--ref-audio", "none.wav"], "there is no file none.wav"),
        (["Hi", "-o", "out.wav", "--cfg-value", "99"], "cfg_value must be"),
        (["Hi", "-o", "out.wav", "--segment-chars", "-1"], "segment_chars must be"),
        (["Hi", "-o", "out.wav", "--subtitles", "out.txt"], "must end in one of .srt, .vtt"),
        (["Hi " * 700_000, "-o", "out.wav"], "the limit is 2000000"),
    ],
)
def test_say_finds_mistakes_before_it_loads_a_model(capsys, arguments, cause):
    assert main(["say", *arguments, "--model", "./no model here"]) == 1
    assert cause in capsys.readouterr().err


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)


@pytest.mark.parametrize("command", [["say", "Hi", "-o", "out.wav"], ["serve"]])
def test_a_refused_download_is_a_short_message(tmp_path, command):
    with serving(Refusing) as hub:
        env = {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path)}
        done = subprocess.run(
            [sys.exec_prefix + "/bin/voxcpm2-talker", *command],
            env=os.environ | env,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
    first, second = done.stderr.splitlines()
    assert done.returncode == 1
    assert "cannot download openbmb/VoxCPM2" in first and "403" in first
    assert "`demo`" in second


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_say_reads_a_text_file_as_people_save_them(tiny, engine, tmp_path, encoding, newline):
    text, out = tmp_path / "text.txt", tmp_path / "out.wav"
    text.write_bytes("\nCafé 你好.\n\n\nTwo.\n".replace("\n", newline).encode(encoding))
    options = ["--model", str(tiny), "--device", "cpu", "--seed", "1", "--max-new-tokens", "2"]
    assert main(["say", "--file", str(text), "-o", str(out), *options]) == 0
    want = engine.speak("Café 你好. Two.", seed=1, max_new_tokens=2)
    assert_same_audio(soundfile.read(out)[0], want.audio)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("Café!".encode("cp1252"), "save it as UTF-8"), (b"\r\n", "is empty"), (None, "cannot read")],
)
def test_say_names_what_is_wrong_with_a_text_file(tmp_path, capsys, content, cause):
    if content is not None:
        (tmp_path / "text.txt").write_bytes(content)
    assert main(["say", "--file", str(tmp_path / "text.txt"), "-o", "out.wav"]) == 1
    assert cause in capsys.readouterr().err
