"""No spelled number changes its value: a reader of our own turns the words back into figures."""

import random
import re
from decimal import Decimal

import pytest

from tests.text import number_reader
from voxcpm2_talker.text.numbers import cjk, others, spell_as, spell_out

LANGUAGES = ["en", *cjk.LANGUAGES, *sorted(others.LANGUAGES), "pt-BR", "pt-PT", "fr-BE"]
POINT_IS_DECIMAL = {"en", "hi", "ja", "ms", "th", "zh"}
each_language = pytest.mark.parametrize("language", LANGUAGES)


def values(rng, count):
    """Yields numbers of up to twelve digits, rich in the zeros and ones that rules get wrong."""
    for _ in range(count):
        digits = rng.choices(
            "0123456789" + "0" * rng.choice([0, 10, 40]) + "11", k=rng.randrange(12)
        )
        fraction = "".join(rng.choices("00123456789", k=rng.choice([0, 0, 0, 1, 2, 4])))
        yield Decimal(f"{rng.randint(1, 9)}{''.join(digits)}.{fraction}")


def written(value, language):
    figures = f"{value:,}"
    if language in POINT_IS_DECIMAL:
        return figures
    group = "\u202f" if language[:2] in ("fr", "no", "sv") else "."
    return figures.translate(str.maketrans(",.", f"{group},"))


def in_figures(text):
    return any(map(str.isdecimal, text))


@each_language
def test_a_quantity_keeps_its_value_or_stays_as_written(language):
    spelled = 0
    for value in [*map(Decimal, range(130)), *values(random.Random(0), 400)]:
        figures = written(value, language)
        for words in {spell_out(figures, language), spell_as(figures, "cardinal", language)}:
            if words != figures:
                assert number_reader.number(words, language[:2]) == value, (figures, words)
                spelled += 1
    assert spelled > 150


# Brazil and Portugal have different words for "km", so Portuguese needs its region.
@pytest.mark.parametrize("language", [each for each in LANGUAGES if each != "pt"])
def test_a_measure_and_a_price_keep_their_value(language):
    code = language[:2]
    for form in ("{} km", "{}%", "€{}"):
        five = spell_out(form.format(5), language)
        before, after = five.split(spell_as("5", "cardinal", language))
        spelled = 0
        for value in values(random.Random(1), 60):
            figures = form.format(written(value.to_integral() + 1, language))
            words = spell_out(figures, language)
            if words != figures:
                amount = re.sub(r" (d[ei] |d')", " ", words) if code in others.OF else words
                amount = amount.removeprefix(before).removesuffix(after)
                assert number_reader.number(amount, code) == value.to_integral() + 1, words
                spelled += 1
        assert spelled > 5


@each_language
def test_a_code_and_a_telephone_number_keep_their_digits(language):
    rng = random.Random(2)
    for _ in range(20):
        digits = "".join(rng.choices("0123456789", k=7))
        for words in (
            spell_as(digits, "digits", language),
            spell_as(f"{digits[:3]}-{digits[3:]}", "telephone", language),
            spell_out(f"OTP {digits}", language).removeprefix("OTP "),
        ):
            assert number_reader.digits(words, language[:2]) == digits


@each_language
def test_a_year_keeps_its_value(language):
    for year in range(1000, 2100, 1 if language == "en" else 7):
        words = spell_as(str(year), "year", language)
        if language == "zh":
            assert number_reader.digits(words, "zh") == str(year)
        elif language == "en" and not re.search("hundred|thousand", words):
            century, rest = words.split(" ", 1)
            assert [number_reader.number(half, "en") for half in (century, rest)] == [
                *divmod(year, 100)
            ]
        elif not in_figures(words):
            assert number_reader.number(words, language[:2]) == year


def test_english_cents_times_and_ordinals_keep_their_value():
    rng = random.Random(3)
    irregular = {"first": "one", "second": "two", "third": "three", "fifth": "five"}
    irregular |= {"eighth": "eight", "ninth": "nine", "twelfth": "twelve", "ieth": "y", "th": ""}
    for _ in range(200):
        big, hour, small = rng.randint(2, 10**7), rng.randint(1, 12), rng.randint(2, 59)
        money = re.fullmatch("(.+) dollars and (.+) cents", spell_out(f"${big}.{small:02}", "en"))
        assert [number_reader.number(part, "en") for part in money.groups()] == [big, small]
        time = re.fullmatch(r"(\w+) (.+) pm", spell_out(f"{hour}:{small:02} pm", "en"))
        assert [number_reader.number(part, "en") for part in time.groups()] == [hour, small]
        ordinal = spell_as(str(big), "ordinal", "en")
        cardinal = re.sub(f"({'|'.join(irregular)})$", lambda end: irregular[end[0]], ordinal)
        assert cardinal != ordinal and number_reader.number(cardinal, "en") == big


@each_language
def test_no_word_is_touched_and_a_token_is_spelled_whole_or_not_at_all(language):
    rng = random.Random(4)
    parts = [*"0123456789" * 2, *".,:-+%$€/'(²x٣", "\u00a0km", "th", "s"]
    for _ in range(300):
        figures = "".join(rng.choices(parts, k=rng.randint(1, 7)))
        middle = re.fullmatch(
            "alpha\n(.*)\nomega", spell_out(f"alpha\n{figures}\nomega", language)
        )[1]
        assert any(map(str.isalnum, middle)) == any(map(str.isalnum, figures))
        if "\u00a0" not in figures:
            assert middle == figures or not in_figures(middle), figures
