"""`normalize` never changes a meaning: it spells what is sure, and leaves the rest in figures."""

import random
import re

import pytest

from tests.text.test_preparer import read
from voxcpm2_talker.text.language import language_of, named
from voxcpm2_talker.text.numbers import others, spell_out


def spoken(text, **options):
    return " | ".join(read(text, normalize=True, **options))


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("Gate 12 at 10:15.", "Gate twelve at ten fifteen."),
        ("On 2024-01-05.", "On the fifth of january twenty twenty four."),
        ('Say "4" or \\ 5', 'Say "four" or \\ five'),
        ("The 1980s were loud.", "The nineteen eighties were loud."),
        ("In her 20s, and in the '90s.", "In her twenties, and in the nineties."),
        ("No. I counted 4.", "No. I counted four."),
        ("It is $1024.", "It is one thousand twenty four dollars."),
        ("It is $4.50 or £0.01.", "It is four dollars and fifty cents or one penny."),
        ("It made $5 million.", "It made five million dollars."),
        ("It has 1000 seats.", "It has one thousand seats."),
        ("Buy 2345 apples.", "Buy two thousand three hundred forty five apples."),
        ("It rose by +5 in 2 days.", "It rose by plus five in two days."),
        ("It was -3.05 in 1984.", "It was minus three point zero five in nineteen eighty four."),
        ("Walk 1 km, then 2.5km.", "Walk one kilometer, then two point five kilometers."),
        (
            "The 21st of 1,200, or 50%.",
            "The twenty first of one thousand two hundred, or fifty percent.",
        ),
        ("On May 3, a 4-year-old came.", "On May third, a four-year-old came."),
        ("Meet at 9:00 or 9:05 pm.", "Meet at nine o'clock or nine oh five pm."),
        ("Order 66", "Order sixty six"),
        ("Say {ni3} 3 times.", "Say {ni3} three times."),
        ("共3.5元。", "共三点五元。"),
        ("价格是¥4,599。", "价格是四千五百九十九元。"),
        ("他是第2名。", "他是第二名。"),
        ("今日は3月5日です", "今日は三月五日です"),
        ("Wir haben 12 Äpfel.", "Wir haben zwölf Äpfel."),
        (
            "Das kostet 4,50 € und wiegt 3 kg.",
            "Das kostet vier Komma fünf null Euro und wiegt drei Kilogramm.",
        ),
        ("Nous avons 80 pommes.", "Nous avons quatre-vingts pommes."),
        ("Tenemos 15 manzanas en la casa.", "Tenemos quince manzanas en la casa."),
        ("Abbiamo 12 mele nella casa.", "Abbiamo dodici mele nella casa."),
    ],
)
def test_what_is_sure_is_spelled_in_the_language_of_the_text(text, want):
    assert spoken(text) == want


@pytest.mark.parametrize(
    "text",
    [
        "It is 3 m high.",
        "Wait 30s.",
        "It was 01/02/2024, or 3/4.",
        "Call 555-0123 or 020 7946 0958.",
        "Use version 1.2.3 on the A320.",
        "Send it to 90210.",
        "Agent 007 is here.",
        "They won 3-2.",
        "Mr. X has  none",
        "Maria Garcia, gate 4",
        "Он купил 12 яблок",
        "Es war am 3. Oktober.",
        "Wir haben 1 Katze und das ist gut.",
        "Il y a 21 pommes dans la maison.",
        "Son 1.234 metros de la casa.",
    ],
)
def test_what_could_be_read_in_two_ways_stays_in_figures(text):
    assert spoken(text) == text


def test_every_segment_is_spelled():
    assert spoken("Gate 12\n\nPlease board.") == "Gate twelve\n\nPlease board."
    assert spoken("Gate 12\n\nPlease board.", segment_chars=14) == "Gate twelve | Please board."


def test_a_number_alone_takes_the_language_of_the_whole_text():
    assert spoken("这是中文。\n\n3.5", segment_chars=6) == "这是中文。 | 三点五"


def test_a_paragraph_in_another_script_keeps_its_own_numbers():
    text = "We have 12 apples, and that is all.\n\n共3个。"
    assert spoken(text, segment_chars=36) == "We have twelve apples, and that is all. | 共三个。"


@pytest.mark.parametrize("language", ["de", "de-AT", "German", "deutsch", " DE_de "])
def test_the_language_may_be_given(language):
    assert spoken("Gate 12", language=language) == "Gate zwölf"


def test_without_one_the_majority_decides():
    assert named("Auto") is None
    assert language_of("Then Gen. Smith said привет to all of us.") == "en"
    assert language_of("This is a preface. " * 20 + "Das ist das ganze Buch. " * 900) == "de"


@pytest.mark.parametrize("language", ["en", *sorted(others.LANGUAGES)])
def test_no_word_is_touched_and_no_figure_just_goes(language):
    rng = random.Random(0)
    parts = [*"0123456789" * 2, *".,:-+%$€/' ", " ", " km", "th", "s"]
    for _ in range(300):
        figures = "".join(rng.choices(parts, k=rng.randint(1, 7)))
        before, middle, after = re.fullmatch(
            r"(\w+) (.*) (\w+)", spell_out(f"Alpha {figures} omega", language)
        ).groups()
        assert (before, after) == ("Alpha", "omega")
        assert any(map(str.isalnum, middle)) == any(map(str.isalnum, figures))
