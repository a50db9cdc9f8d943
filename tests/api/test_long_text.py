"""A text of several segments, through the Python API and `say`."""

import os
import re
import threading

import numpy as np
import pytest
import soundfile

from tests.api.test_engine import before_each_step, settle
from tests.oracle import LOW, assert_same_audio, loop_of
from voxcpm2_talker import Engine, GenerationError, Request, RequestError
from voxcpm2_talker.audio import rf64
from voxcpm2_talker.books.formats.subtitles import Cue
from voxcpm2_talker.cli import main
from voxcpm2_talker.cli.say import command

SEGMENTS = ["Gate one.", "Gate two.", "Train six.", "Bus five.", "Exit ten.", "Gate nine."]
TEXT = " ".join(SEGMENTS)
OPTIONS = {"segment_chars": 10, "seed": 1, "ref_audio": LOW, "inference_timesteps": 2}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]


@pytest.fixture
def demo():
    return Engine("demo", device="cpu", max_batch_size=6)


def fail_segment(engine, number):
    """By its id, since the segments that run ahead may reach the engine in any order."""
    fail_generation(engine, lambda seen: [i for i in seen if i.split("-")[1] == str(number - 1)])


def fail_generation(engine, choose):
    seen = []

    def lose_state(talker, plan):
        seen.extend(plan.new)
        talker.registry.release(set(choose(seen)) - set(plan.new))

    before_each_step(engine, lose_state)


def test_speak_stream_and_many_agree_and_leave_half_the_batch_free(demo):
    sizes = []
    before_each_step(demo, lambda talker, plan: sizes.append(len(plan.spans)))
    whole = demo.speak(TEXT, **OPTIONS)
    chunks = list(demo.stream(TEXT, **OPTIONS))
    assert max(sizes) == 3
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert_same_audio(np.concatenate([chunk.audio for chunk in chunks]), whole.audio)
    first, again = demo.speak_many([" ".join(SEGMENTS[:2]), TEXT], **OPTIONS)
    assert_same_audio(again.audio, whole.audio)
    assert_same_audio(whole.audio[: len(first.audio) - 240], first.audio[:-240])


def test_closing_a_stream_stops_every_segment(demo):
    started = []
    before_each_step(demo, lambda talker, plan: started.extend(plan.new))
    stream = demo.stream(TEXT * 20, **OPTIONS)
    next(stream), next(stream)
    handles = loop_of(demo)._thread.submit(lambda: list(loop_of(demo)._handles.values())).result()
    stream.close()
    settle(demo)
    assert all(handle.abandoned for handle in handles)
    assert (len(started), len(loop_of(demo).talker.registry)) == (3, 0)


def test_an_unseeded_generation_at_its_cap_is_tried_three_times(endless):
    engine, seeds = Engine(endless, device="cpu"), []
    before_each_step(engine, lambda _, plan: seeds.extend(p.seed for p in plan.new.values()))
    speech = engine.speak("a", inference_timesteps=2)
    assert (len(set(seeds)), speech.seed, speech.finish_reason) == (3, seeds[-1], "length")
    assert_same_audio(speech.audio, engine.speak("a", inference_timesteps=2, seed=seeds[-1]).audio)


def test_a_failed_segment_is_named_and_costs_only_its_own_text(demo):
    fail_segment(demo, 2)
    bad, good = demo.speak_many([TEXT, "one"], **OPTIONS)
    assert (bad.finish_reason, good.finish_reason) == ("error", "stop")
    assert bad.error.startswith("segment 2 of 6: ")


def test_the_error_is_that_of_the_segment_at_which_the_text_ends(demo):
    fail_segment(demo, 2)
    long = "one " * 3000  # refused before the segment ahead of it has begun
    with pytest.raises(GenerationError, match="segment 2 of 3: "):
        demo.speak(f"Two.\n\nOne.\n\n{long}", ref_audio=LOW, segment_chars=len(long))


def test_a_segment_that_does_not_fit_the_context(demo):
    long = "one " * 3000
    with pytest.raises(RequestError, match="too long for the context"):
        demo.stream(long, segment_chars=0)
    with pytest.raises(GenerationError, match="segment 2 of 2: the input is too long"):
        demo.speak(f"Two.\n\n{long}", segment_chars=len(long))


def test_a_clip_from_a_pipe_serves_every_segment(demo, tmp_path):
    os.mkfifo(pipe := tmp_path / "clip")
    threading.Thread(target=pipe.write_bytes, args=(LOW.read_bytes(),), daemon=True).start()
    piped = demo.speak(Request(TEXT[:19], **OPTIONS), ref_audio=pipe)
    assert_same_audio(piped.audio, demo.speak(TEXT[:19], **OPTIONS).audio)


def say(out, *flags):
    return main(["say", TEXT, "--model=demo", "--device=cpu", f"-o={out}", *FLAGS, *flags])


@pytest.mark.parametrize("ending", ["wav", "mp3"])
def test_say_writes_the_same_audio_with_a_cue_for_each_segment(demo, tmp_path, ending):
    out, cues = tmp_path / f"book.{ending}", tmp_path / "book.srt"
    assert say(out, f"--subtitles={cues}") == 0
    assert set(tmp_path.iterdir()) == {out, cues}
    want = demo.speak(TEXT, **OPTIONS).audio
    assert soundfile.info(out).frames == len(want)
    if ending == "wav":
        assert_same_audio(soundfile.read(out)[0], want)
    found = re.findall(r"\d\n00:00:(\S+) --> 00:00:(\S+)\n(.*)\n\n", cues.read_text())
    starts, ends, texts = zip(*found, strict=True)
    assert (list(texts), starts) == (SEGMENTS, ("00,000", *ends[:-1]))
    joins = [round(float(end.replace(",", ".")) * 48_000) for end in ends]
    assert joins[-1] == len(want) and not any(want[join - 1] for join in joins)


@pytest.mark.parametrize(("segment", "kept"), [(1, 0), (3, 1)])
def test_a_failure_keeps_the_old_file_and_what_was_spoken(
    demo, tmp_path, monkeypatch, capsys, segment, kept
):
    monkeypatch.setattr(command, "_engine", lambda *_: demo)
    fail_segment(demo, segment)
    (out := tmp_path / "book.flac").write_bytes(b"an earlier book")
    assert say(out) == 1
    errors, drafts = capsys.readouterr().err, list(tmp_path.glob("book.partial-*.flac"))
    assert f"segment {segment} of 6" in errors
    assert (out.read_bytes(), len(drafts)) == (b"an earlier book", kept)
    assert all(str(path) in errors and soundfile.info(path).duration > 1 for path in drafts)


def test_say_writes_through_a_link_and_a_huge_wav_as_rf64(tmp_path, monkeypatch):
    monkeypatch.setattr(rf64, "MAX_WAV_BYTES", 100)
    (link := tmp_path / "link.wav").symlink_to(tmp_path / "real.wav")
    assert say(link, "--max-new-tokens=1") == 0
    assert link.is_symlink() and soundfile.info(tmp_path / "real.wav").format == "RF64"


def test_a_cue_holds_its_text_as_text():
    cue = Cue(1, 59.9996, 36_000.5, "<b>A</b> &\n\n{\\an8} --> B")
    assert cue.written_as(".vtt") == (
        "WEBVTT\n\n1\n00:01:00.000 --> 10:00:00.500\n"
        "&lt;b&gt;A&lt;/b&gt; &amp; {\\an8} --&gt; B\n\n"
    )
    number, times, text, *_ = cue.written_as(".SRT").splitlines()
    assert (number, times) == ("1", "00:01:00,000 --> 10:00:00,500")
    assert text.replace("\u2060", "|") == "<|b>A<|/b> & {|\\an8} --|> B"
