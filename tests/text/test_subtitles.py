"""Subtitle files and scripts: who says what and when, and which words are listed as skipped."""

import random
import re
from collections import Counter

import pytest

from voxcpm2_talker import Book, RequestError

TIMES = "00:00:01,000 --> 00:00:02,000"
EVENTS = "[Events]\nFormat: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text"
CAST = {"Anna": "nova", "bob": "onyx"}


@pytest.fixture
def read(tmp_path):
    def read(name, text, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Book.read(tmp_path / name, **options)

    return read


def event(text, name="", second=1, kind="Dialogue", effect=""):
    return f"{kind}: 0,0:00:{second:02}.00,0:00:{second:02}.90,Default,{name},0,0,0,{effect},{text}"


def srt(*texts):
    return "".join(
        f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\n{text}\n\n" for n, text in enumerate(texts, 1)
    )


def texts(book):
    return [segment.text for segment in book.preview()]


def voiced(book):
    return [(segment.voice, segment.text) for segment in book.preview()]


@pytest.mark.parametrize(
    ("cue", "spoken", "skipped"),
    [
        ('{\\an8}<i>Gate</i> <font color="#ff0">o</font>ne\nis here', ["Gate one is here"], []),
        ("- Gate one?\n-Bus two.", ["Gate one?", "Bus two."], []),
        ("- Gate one? - Bus two.", ["Gate one?", "Bus two."], []),
        ("It is\n-5 degrees - or so", ["It is -5 degrees - or so"], []),
        ("♪ Gate one ♪\n# and two #", ["Gate one and two"], []),
        ("a<b and c>d, R&D &amp; {W AH1 N}", ["a<b and c>d, R&D & {W AH1 N}"], []),
        ("42", ["42"], []),
        ("From 00:00:01,000 to 00:00:02,000", ["From 00:00:01,000 to 00:00:02,000"], []),
        ("Note: it (the bus) left at 10:15.", ["Note: it (the bus) left at 10:15."], []),
        ("LISTEN: IT IS LATE", ["LISTEN: IT IS LATE"], []),
        ("你好\n世界", ["你好世界"], []),
        ("MAN 2 (V.O.):\nGate one.", ["Gate one."], ["speaker: MAN 2 (V.O.)"]),
        ("[door\nslams] Go.", ["Go."], ["sound or direction: [door slams]"]),
        ("(sighs)Go.", ["Go."], ["sound or direction: (sighs)"]),
        ("(sighs) EVE: Go.", ["Go."], ["sound or direction: (sighs)", "speaker: EVE"]),
        ("Go<blink>now", ["Go now"], ["tag: <blink>"]),
        ("♪♪", [], ["no words: ♪♪"]),
        ("", [], []),
    ],
)
def test_a_cue_is_spoken_without_its_markup(read, cue, spoken, skipped):
    book = read("a.srt", srt("First.", cue, "Last."))
    assert (texts(book), list(book.skipped)) == (["First.", *spoken, "Last."], skipped)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.replace("\n", " \r").encode("utf-16"),
        lambda text: text.replace("\n\n", "\n").strip(),
        lambda text: text.replace("\n\n2", "\n\n\ufeff2"),
        lambda text: re.sub(r"(?m)^\d\n", "", text),
        lambda text: text.replace(",", ".").replace(" --> ", "-->").replace(".900", ".9"),
        lambda text: text.replace(",900", ",900  X1:40 X2:600 Y1:20 Y2:50"),
        lambda text: "WEBVTT\n\n" + text.replace("00:00:", "00:").replace(",", "."),
    ],
)
def test_every_way_to_save_subrip_gives_the_same_cues(read, saved):
    segments = read("a.SRT", saved(srt("Gate\n17", "Café", "1984"))).preview()
    assert [(each.cue, each.start, each.end, each.text) for each in segments] == [
        (1, 1, 1.9, "Gate 17"),
        (2, 2, 2.9, "Café"),
        (3, 3, 3.9, "1984"),
    ]


def test_webvtt_has_notes_identifiers_and_voices(read):
    book = read(
        "a.vtt",
        "WEBVTT\n\nSTYLE\n::cue { color: red }\n\nlater\n01:00:05.000 --> 01:00:06.000 line:0\n"
        "<v.loud Anna>Gate <c.a.b>one</c>.</v> <v Bob><00:05.500>Bus &lt;two&gt;.\n\n"
        "NOTE check\nthis\n\n00:01.000 --> 00:02.000\n<ruby>漢<rt>かん</rt></ruby>字\n",
        cast=CAST,
    )
    assert voiced(book) == [("default", "漢字"), ("nova", "Gate one."), ("onyx", "Bus <two>.")]
    assert [(each.cue, each.start) for each in book.preview()] == [(2, 1), (1, 3605), (1, 3605)]
    assert {"cue identifier: later", "comment: NOTE check this", "ruby reading: かん"} < {
        *book.skipped
    }


def test_captions_that_roll_up_say_each_row_once(read):
    cues = [
        "00:00.000 --> 00:02.000\n \ngate<00:01.000><c> one</c>",
        "00:02.000 --> 00:02.010\ngate one\n ",
        "00:02.010 --> 00:04.000\ngate one\nbus<00:03.000><c> two</c>",
        "00:04.000 --> 00:05.000\nbus two",
    ]
    book = read("a.vtt", "\n\n".join(["WEBVTT", *cues]))
    assert texts(book) == ["gate one", "bus two", "bus two"]


def test_substation_has_names_comments_drawings_and_layers(read):
    lines = [
        event(r"{\i1}Gate,{\i0}\Nnumber\hone{check}", "Anna"),
        event(r"{\bord3}Gate,\Nnumber one", "Anna"),
        event("To do", kind="Comment"),
        event(r"{\p1}m 0 0 l 9 9{\p0}Bus two", "BOB", 2),
        event("la", second=3, effect="fx"),
    ]
    book = read("a.ass", "\n".join(["[Script Info]\nTitle: A", EVENTS, *lines]), cast=CAST)
    assert voiced(book) == [("nova", "Gate, number one"), ("onyx", "Bus two")]
    assert {each for each in book.skipped if not each.startswith("speaker")} == {
        "comment: check",
        "repeated: Gate,",
        "repeated: number one",
        "comment: To do",
        "drawing: m 0 0 l 9 9",
        "karaoke effect: la",
    }


def test_a_label_holds_until_its_sentence_ends(read):
    cues = "Anna: Gate one", "is closing.", "Sorry.", "- BOB: Wait.\n- no.", "EVE: Exit.", "Go."
    assert voiced(read("a.srt", srt(*cues), cast=CAST)) == [
        ("nova", "Gate one"),
        ("nova", "is closing."),
        ("default", "Sorry."),
        ("onyx", "Wait."),
        ("default", "no."),
        ("default", "Exit."),
        ("default", "Go."),
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.srt", "Only prose.", "it has no cue"),
        ("a.ass", EVENTS, "it has no cue"),
        ("a.srt", srt("♪", "[music]"), "no words to speak"),
        ("a.srt", srt("A", "B").replace("02,000", "O2,000"), "line 6 has '00:00:O2"),
        ("a.srt", srt("A", "B").replace("02,000 -->", "02,000"), "line 6 has '00:00:02"),
        ("a.srt", srt("A") + "2\nB", "line 5 opens a cue that has no times"),
        ("a.srt", srt("A").replace("00:00:01,9", "99:00:01,9"), "line 2 .* limit of 24 hours"),
        ("a.ass", f"{EVENTS}\nDialogue: 0,0:00:01.00,Hello", "line 3 has fewer"),
        ("a.ass", f"{EVENTS}\n{event('A').replace('0:00:01.00', 'soon')}", "line 3 has no times"),
        ("a.ssa", f"[Events]\nFormat: Start, End, Text\n{event('A')}", "line 2 does not name"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(read, name, text, cause):
    with pytest.raises(RequestError, match=f"cannot read .*{name}: .*{cause}"):
        read(name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Night.\nANNA (low): Gate\none\nBob:\n\nBus two.\n\nDR. EVE: Exit."),
        ("a.md", "Night.\n\n**Anna:** Gate\none\n**Bob**: Bus two.\n\n- DR. EVE: Exit."),
        ("a.html", "<p>Night. Anna: Gate one<p><b>BOB:</b> Bus two.<br>DR. EVE: Exit."),
    ],
)
def test_a_script_gives_each_line_to_its_voice(read, name, text):
    book = read(name, text, cast=CAST)
    assert voiced(book) == [
        ("default", "Night."),
        ("nova", "Gate one"),
        ("onyx", "Bus two."),
        ("default", "Exit."),
    ]
    assert len(book.skipped) == 3 and book.skipped[-1] == "speaker: DR. EVE"


def test_a_colon_in_prose_is_no_label():
    text = "the guard: I told Bob: go.\n\nNote: it is 10:15.\n\nThe end."
    assert voiced(Book(text, cast={"The Guard": "nova"})) == [
        ("nova", "I told Bob: go."),
        ("default", "Note: it is 10:15."),
        ("default", "The end."),
    ]
    assert texts(Book("ANNA: Go.")) == ["ANNA: Go."], "only a cast makes it a script"


@pytest.mark.parametrize(
    ("cast", "cause"),
    [
        ({"Ana": "nova"}, "'Ana', who never speaks; the speakers are 'ANNA'"),
        ({"Anna": " "}, "needs a name and a voice"),
        ({"Anna": "nova", "ANNA": "onyx"}, "two voices"),
    ],
)
def test_a_wrong_cast_is_refused(cast, cause):
    with pytest.raises(RequestError, match=cause):
        Book("ANNA: Go.", cast=cast)


ROWS = [
    *["@", "@ @.", "- @", "-@? - @", ">> @", "♪ @ ♪", "# @ #", "[@] @", "[@", "@]", "(@) @", "(@"],
    *["@: @", "@:", "ANNA: @", "Anna (@): @", "[@]: @", "<i>@</i>", "<@>", "@ < @", "@ &amp; @"],
    *["{@}", "{\\an8}@", "{\\p1}@", "<v @>@", "<ruby>@ <rt>@</rt></ruby>", "@\\N@", "♪", "NOTE @"],
]


@pytest.mark.parametrize("ending", ["srt", "vtt", "ass", "txt"])
def test_each_word_is_spoken_or_listed_once(read, ending):
    for seed in range(40):
        rng = random.Random(seed)
        source = _random_file(rng, ending)
        numbers = iter(range(10_000))
        source = re.sub("@", lambda _, n=numbers, r=rng: f"{r.choice('qQ')}X{next(n)}Z", source)
        book = read(f"a.{ending}", source, cast={"anna": "nova"} if seed % 2 else None)
        found = re.findall(r"[qQ]X\d+Z", " ".join([*texts(book), *book.skipped]))
        assert Counter(found) == Counter(re.findall(r"[qQ]X\d+Z", source)), (seed, source)


def _random_file(rng, ending):
    cues = [["ANNA: Go."], *(rng.choices(ROWS, k=rng.randint(0, 3)) for _ in range(12))]
    if ending == "txt":
        return "\n\n".join("\n".join(rows) for rows in cues)
    if ending == "ass":
        kinds = ["Dialogue", *rng.choices(["Dialogue"] * 5 + ["Comment", "Picture"], k=12)]
        lines = [
            event(r"\N".join(rows), rng.choice(["", "@"]) * (kind == "Dialogue"), second, kind)
            for rows, kind, second in zip(cues, kinds, rng.choices(range(9), k=13), strict=True)
        ]
        return "\n".join([EVENTS, *lines])
    before = ["", "7\n", "@\n", "NOTE @\n\n", "@ @\n\n7\n"]
    blocks = [f"{rng.choice(before)}{TIMES}\n" + "\n".join(rows) for rows in cues]
    return "\n\n".join(["WEBVTT @"] * (ending == "vtt") + blocks)
