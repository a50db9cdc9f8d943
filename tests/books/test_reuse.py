"""Which parts and chapters a run reuses, and which it may delete."""

import shutil

import httpx
import pytest
from safetensors.torch import load_file, save_file

from tests.loras import write_lora_alone
from tests.oracle import LOW
from tests.server.host import CuedClient
from voxcpm2_talker import Book, Engine, GenerationError, TalkerError
from voxcpm2_talker.books import remote
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER

HIGH = LOW.with_name("high_voice.wav")
BOOK = "# One\n\nGate one.\n\nBus two.\n\n# Two\n\nThe train leaves now.\n\nExit ten."
OTHER = "# Six\n\nGood morning.\n\n# Ten\n\nHello, welcome."
PLAIN = "Chapter 1\n\nGate one.\n\nBus two.\n\nChapter 2\n\nGate one."


@pytest.fixture(scope="module")
def demo():
    return Engine("demo", device="cpu", max_batch_size=4)


@pytest.fixture
def record(demo, tmp_path):
    def record(output, text=BOOK, file="book.md", engine=demo, **options):
        (tmp_path / file).write_text(text)
        options = {"inference_timesteps": 2, "voice": "onyx"} | options
        return Book.read(tmp_path / file).record(tmp_path / output, engine, **options)

    return record


def contents(*folders):
    audio = (path for folder in folders for path in folder.iterdir())
    return {path: path.read_bytes() for path in audio if path.suffix in (".wav", ".mp3")}


@pytest.mark.parametrize(
    "second",
    [
        {"text": OTHER, "file": "other.md"},
        {"text": OTHER, "seed": 5},
        {"chapter_format": "wav"},
        {"chapter_format": "wav", "voice": "nova"},
    ],
)
def test_another_book_or_format_in_the_same_folder_deletes_nothing(record, tmp_path, second):
    folders = tmp_path / "out", record("out").parts
    before = contents(*folders)
    record("out", **second)
    assert contents(*folders).items() > before.items()
    assert record("out").made == ()


def test_another_books_chapter_of_the_same_name_is_not_overwritten(record, tmp_path):
    record("out")
    before, other = contents(tmp_path / "out"), OTHER.replace("Six", "One")
    with pytest.raises(TalkerError, match=r"01 One\.mp3: an earlier run made it from another"):
        record("out", other, "other.md")
    assert contents(tmp_path / "out") == before

    (tmp_path / "out/01 One.mp3").unlink()
    record("out", other, "other.md")
    record("out", BOOK.replace("# One", "# Nine"))
    assert (tmp_path / "out/01 One.mp3").exists(), "it is the other book's now"


@pytest.mark.parametrize("output", ["book.mp3", "book.m4b"])
def test_a_sample_leaves_a_books_parts_seed_and_redone_segments(record, output):
    record("book.m4b")
    book = record("book.m4b", redo=[2])
    before = contents(book.parts)
    record(output, "# One\n\nGate one.", "sample.md")
    record(output, "# One\n\nGate one.", "sample.md", seed=5)
    assert contents(book.parts).items() > before.items()
    for again in (record("book.m4b"), record("book.flac")):
        assert (again.made, again.seed) == ((), book.seed)


def test_a_part_is_deleted_once_every_output_has_replaced_it(record):
    parts, edited = record("book.m4b").parts, BOOK.replace("Bus two.", "Bus six.")
    record("book.mp3")
    record("book.mp3", edited)
    assert len(contents(parts)) == 7
    assert record("book.m4b", edited).made == ()
    assert len(contents(parts)) == 6


def test_a_renamed_book_in_a_moved_folder_is_the_same_book(record, tmp_path):
    (tmp_path / "here").mkdir()
    record("here/out")
    (tmp_path / "here").rename(tmp_path / "there")
    assert record("there/out", file="renamed.md").made == ()


def test_a_damaged_manifest_costs_no_part(record, caplog):
    first = record("book.wav")
    (first.parts / "voxcpm2-manifest.json").write_text("[{")
    assert record("book.wav", seed=first.seed).made == ()
    assert "is damaged" in caplog.text


@pytest.mark.parametrize(("start", "voice"), [("", "onyx"), ("", None), ("\n", "onyx")])
def test_a_plain_text_has_the_same_parts_in_every_format(demo, tmp_path, start, voice):
    book, options = Book(start + PLAIN), {"inference_timesteps": 2, "segment_chars": 12}
    made = [
        book.record(tmp_path / name, demo, voice=voice, seed=1, **options).made
        for name in ("book.mp3", "book.m4b", "book", "book.mp3")
    ]
    assert made == [(1, 2, 3, 4, 5), (), (), ()]


def test_a_new_paragraph_in_a_plain_text_moves_no_seed(record):
    options = {"file": "book.txt", "segment_chars": 12}
    record("book.mp3", PLAIN, **options)
    assert record("book.mp3", f"Exit ten.\n\n{PLAIN}", **options).made == (1,)


def change_last_value(path):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    max(tensors.values(), key=lambda tensor: tensor.numel()).view(-1)[-1] += 0.01
    save_file(tensors, path)


@pytest.mark.parametrize(
    "file", ["audiovae.safetensors", "model.safetensors", "lora/lora_weights.safetensors"]
)
def test_a_parts_name_holds_all_the_weights_but_not_their_place(record, tmp_path, file):
    def load(name):
        loras = {"mine": tmp_path / name / "lora"}
        return Engine(tmp_path / name, device="cpu", max_batch_size=1, loras=loras)

    def made(engine):
        return record("book.wav", "One.", engine=engine, lora="mine").made

    shutil.copytree(DEMO_FOLDER, tmp_path / "model")
    write_lora_alone(tmp_path / "model/lora", DEMO_FOLDER, rank=2)
    shutil.copytree(tmp_path / "model", tmp_path / "copy", copy_function=shutil.copy)
    assert made(load("model")) == (1,)
    assert made(load("copy")) == ()
    loaded_before = load("copy")
    change_last_value(tmp_path / "copy" / file)
    made(loaded_before)  # its parts must not pass for those of the new weights
    assert made(load("copy")) == (1,)


def test_a_parts_name_holds_the_precision(record):
    record("book.wav", "One.")
    engine = Engine("demo", device="cpu", max_batch_size=1, dtype="bfloat16")
    assert record("book.wav", "One.", engine=engine).made == (1,)


def test_a_parts_name_holds_the_solver_as_the_preset_completes_it(record):
    def made(**options):
        return record("book.wav", "One.", seed=1, inference_timesteps=None, **options).made

    fast = Engine("demo", device="cpu", max_batch_size=1, preset="fast")
    assert [made(), made(solver="euler", cfg_interval=1)] == [(1,), ()]
    assert [made(solver="ab2"), made(solver="ab2", cfg_interval=2)] == [(1,), (1,)]
    assert [made(engine=fast), made(engine=fast, solver="ab2")] == [(1,), ()]


def test_a_parts_name_holds_a_servers_preset(record, serve, monkeypatch):
    def made(preset):
        monkeypatch.setenv("VOXCPM2_TALKER_PRESET", preset)
        return record("book.wav", "One.", engine=serve(), inference_timesteps=None).made

    assert [made("exact"), made("exact"), made("fast")] == [(1,), (), (1,)]


def upload(url, clip):
    fields, files = {"name": "anna", "consent": "yes"}, {"audio_sample": clip.read_bytes()}
    httpx.post(f"{url}/v1/audio/voices", data=fields, files=files).raise_for_status()


def test_a_servers_voice_is_known_by_its_content(record, serve, monkeypatch):
    def made(clip):
        monkeypatch.setenv("VOXCPM2_TALKER_VOICES", f'{{"anna": "{clip}"}}')
        return record("book.wav", "One.", engine=serve(), voice="anna").made

    assert [made(LOW), made(LOW), made(HIGH)] == [(1,), (), (1,)]


def test_a_voice_that_is_replaced_during_a_run_stops_it(record, serve, tmp_path, monkeypatch):
    def replace_the_voice(done, total):
        if done == 1:
            upload(url, HIGH)

    monkeypatch.setattr(remote.RemoteSource, "ahead", 1)
    url = serve(engine := CuedClient())
    upload(url, LOW)
    with pytest.raises(GenerationError, match="has changed during this run"):
        record("book.wav", engine=url, voice="anna", progress=replace_the_voice)
    assert not (tmp_path / "book.wav").exists()

    upload(url, LOW)
    assert record("book.wav", engine=url, voice="anna").made in ((2, 3, 4, 5, 6), (3, 4, 5, 6))
    assert len({prompt.reference.numel() for prompt in engine.asked}) == 1


def test_the_fingerprint_route_and_header(serve):
    with httpx.Client(base_url=f"{serve()}/v1/audio") as http:
        found = [
            http.get("/fingerprint", params=query).json()["fingerprint"]
            for query in ({}, {"voice": "onyx"}, {"voice": "nova"})
        ]
        assert len(set(found)) == 3
        body = {"input": "One.", "voice": "onyx"}
        answers = [
            http.post("/speech", json=body, headers={"X-Expected-Fingerprint": fingerprint})
            for fingerprint in found
        ]
        assert [answer.status_code for answer in answers] == [412, 200, 412]
        for name in ("voice", "lora"):
            refusal = http.get("/fingerprint", params={name: "nobody"})
            assert refusal.status_code == 400 and f"unknown {name}" in refusal.text
