"""`normalize` never changes a meaning: it spells what is sure, and leaves the rest in figures."""

import pytest

from tests.text.test_preparer import read
from voxcpm2_talker.errors import TooLongError
from voxcpm2_talker.text.language import language_of, named, with_region
from voxcpm2_talker.text.numbers import MAX_CHARACTERS, cjk, others, spell_as, spell_out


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
        ("It is -5 °C outside.", "It is minus five degrees Celsius outside."),
        ("It covers 3 km².", "It covers three square kilometers."),
        ("It made $7 Million.", "It made seven million dollars."),
        ("He has a $20 bill.", "He has a twenty dollar bill."),
        ("It was a $7 million deal.", "It was a seven million dollar deal."),
        ("She ran a 5 km race.", "She ran a five kilometer race."),
        ("It fell 10%-20% to $5-$8.", "It fell ten to twenty percent to five to eight dollars."),
        ("Call (415) 555-0134.", "Call four one five, five five five, zero one three four."),
        ("Or +44 20 794 60.", "Or plus four four, two zero, seven nine four, six zero."),
        ("Your one-time code is 4829.", "Your one-time code is four eight two nine."),
        ("0829 is your login code.", "zero eight two nine is your login code."),
        ("We meet at 7.15 pm.", "We meet at seven fifteen pm."),
        ("It was 4 July 1976.", "It was the fourth of July nineteen seventy six."),
        (
            "On the 4th July, or July 4, 1976.",
            "On the fourth of July, or July fourth, nineteen seventy six.",
        ),
        ("The war of 1914\u20131918.", "The war of nineteen fourteen to nineteen eighteen."),
        ("I have \uff11\uff12\u2014or (13).", "I have twelve\u2014or (thirteen)."),
        ('Take <a b="1 2" c= 3 > 4', 'Take <a b="1 2" c= 3 > four'),
        ("आपका कोड 4829 है।", "आपका कोड चार आठ दो नौ है।"),
        ("人口は125,000,000人", "人口は一億二千五百万人"),
        ("合計2500円", "合計二千五百円"),
        ("2024年1月\u301c3月に10%増えた", "二千二十四年一月\u301c三月に十パーセント増えた"),
        ("增长了10%-20%。", "增长了百分之十到百分之二十。"),
        ("2024年2月2日有2个人", "二零二四年二月二日有两个人"),
        ("总数是18000000000。", "总数是一百八十亿。"),
        ("共100100000元", "共一亿零一十万元"),
        ("电话是18000000000。", "电话是一八零零零零零零零零零。"),
        ("您的验证码是4829。", "您的验证码是四八二九。"),
        ("下午2:05气温-5°C，等2-3天", "下午两点零五分气温零下五摄氏度，等两到三天"),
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
        "Ping 192.168.1.10:8080 or see https://example.org/a?id=12 and a@12.org.",
        "It needs Python 3.11, and room 101.",
        "The ratio is 1:10, or 5 - 3 = 2.",
        "It is 1.000 or 1,00 or 1 ½ or 10².",
        "It has 1,000,000,000,000,000,000 or 123456789012345678 parts.",
        "It costs $5m, $5 bn, $ 5, A$5 or $5 to $10 million.",
        "They want $20 cash and a 100 million kg load.",
        'It is 12" wide and 11st, with the 30s timeout.',
        "It was 2023-02-30, 31 April 2020 or 17 may.",
        "In 1984 things changed.",
        "On 5 May, 2000 people came.",
        "Call 911 or see No. 5 [3].",
        "It is ٣ or 1٣ or 5\u00a0kWh.",
        "Say {h ə 1 l oʊ} or <<ipa|a 1 b>> or 10<sup>3</sup>.",
        "Es sind 21\u00a0Mio. und 1 km, am 4 Juli 1976, mit 1.000.000 Leuten.",
        "Il y a 2 000 000 habitants et 21 km dans la ville.",
        "比分是3-2，比例1:10，98年的301房间有iPhone 15。",
        "有2000年的历史，版本1.2.3，卖$5。",
        "あと10分です。",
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


def test_a_region_picks_its_own_words():
    assert spoken("16 anos", language="pt-PT") == "dezasseis anos"
    assert spoken("16 anos", language="pt_BR") == "dezesseis anos"


def test_without_one_the_majority_decides():
    assert named("Auto") is None
    assert language_of("Then Gen. Smith said привет to all of us.") == "en"
    assert language_of("This is a preface. " * 20 + "Das ist das ganze Buch. " * 900) == "de"


LITERALS = {
    "da": ("25 æbler og 3,5 kg", "femogtyve æbler og tre komma fem kilogram"),
    "de": ("25 Äpfel bei -5 °C", "fünfundzwanzig Äpfel bei minus fünf Grad Celsius"),
    "en-GB": ("3 km²", "three square kilometres"),
    "es": ("25 casas, 2.000.000 €", "veinticinco casas, dos millones de euros"),
    "fr": ("75 ans, 2 000 000 €", "soixante-quinze ans, deux millions d'euros"),
    "fr-BE": ("75 ans", "septante-cinq ans"),
    "hi": ("२५ लोग, 2,50,000 घर", "पच्चीस लोग, दो लाख पचास हज़ार घर"),
    "id": ("25 orang, 1.500 km", "dua puluh lima orang, seribu lima ratus kilometer"),
    "it": ("25 case, 3,14%", "venticinque case, tre virgola quattordici per cento"),
    "ja": ("¥10,000,000と0.5kg", "一千万円と零点五キログラム"),
    "ms": ("28 orang, 50%", "dua puluh lapan orang, lima puluh peratus"),
    "nl": ("25 huizen, 1 kat", "vijfentwintig huizen, 1 kat"),
    "no": ("25 epler, 5 mai", "tjuefem epler, 5 mai"),
    "pt": ("25 casas, 16 anos", "vinte e cinco casas, 16 anos"),
    "pt-BR": ("16 km", "dezesseis quilômetros"),
    "pt-PT": ("16 km", "dezasseis quilómetros"),
    "sv": ("25 hus, 4 juli", "tjugofem hus, 4 juli"),
    "th": ("มี ๒๕ คน 7.15", "มี ยี่สิบห้า คน 7.15"),
    "tr": ("25 ev, %40, 5'te", "yirmi beş ev, yüzde k\u0131rk, 5'te"),
    "vi": ("25 người, 5%, tháng 4", "hai mươi lăm người, năm phần trăm, tháng 4"),
    "zh": ("25个人，$5", "二十五个人，$5"),
}


@pytest.mark.parametrize("language", sorted({*LITERALS, *others.LANGUAGES, *cjk.LANGUAGES}))
def test_each_language_has_its_own_words(language):
    text, want = LITERALS[language]
    assert spell_out(text, language) == want


@pytest.mark.parametrize(
    ("name", "want"), [("pt_pt", "pt-PT"), ("pt", "pt"), ("de-AT", "pt"), (None, "pt")]
)
def test_a_region_counts_only_for_its_own_language(name, want):
    assert with_region("pt", name) == want


@pytest.mark.parametrize(
    ("text", "want"),
    [("合計2500円", "ja"), ("東京駅", "ja"), ("合計2500元", "zh"), ("共两个", "zh")],
)
def test_characters_that_only_japanese_has_tell_the_language(text, want):
    assert language_of(text) == want


@pytest.mark.parametrize(
    ("text", "kind", "language", "want"),
    [
        (" 1984 ", "cardinal", None, " one thousand nine hundred eighty four "),
        ("-5", "cardinal", "de-AT", "minus fünf"),
        ("22", "ordinal", "en", "twenty second"),
        ("007", "digits", "en", "zero zero seven"),
        ("+49 30", "telephone", "es", "más cuatro nueve, tres cero"),
        ("July 4, 1976", "date", "en", "the fourth of July nineteen seventy six"),
        ("25/12/2024", "date", "en", "the twenty fifth of december twenty twenty four"),
        ("2024-02-02", "date", "zh", "二零二四年二月二日"),
        ("14:05", "time", "en", "fourteen oh five"),
        ("14:05", "time", "ja", "十四時五分"),
        ("$1.01", "currency", "en", "one dollar and one cent"),
        ("12 €", "currency", "fr", "douze euros"),
        ("1984", "year", "de", "neunzehnhundertvierundachtzig"),
        ("2 3/4", "fraction", "en", "two and three quarters"),
        ("½", "fraction", "en", "one half"),
        ("20/300", "fraction", "en", "twenty over three hundred"),
        ("1/3", "fraction", "zh", "三分之一"),
        ("3 m", "unit", "en", "three meters"),
    ],
)
def test_a_named_kind_settles_the_reading(text, kind, language, want):
    assert spell_as(text, kind, language) == want


@pytest.mark.parametrize(
    ("text", "kind", "language"),
    [
        ("01/02/2024", "date", "en"),
        ("13/13/2024", "date", "en"),
        ("25:00", "time", "en"),
        ("1/0", "fraction", "en"),
        ("twelve", "cardinal", "en"),
        ("", "digits", "en"),
        ("9" * 5000, "cardinal", "en"),
        ("12", "colour", "en"),
        ("3", "ordinal", "de"),
        ("21", "cardinal", "fr"),
        ("12", "cardinal", "ru"),
    ],
    ids=lambda value: value[:12],
)
def test_a_named_kind_that_is_not_sure_stays_as_written(text, kind, language):
    assert spell_as(text, kind, language) == text


@pytest.mark.parametrize("language", ["en", "fr", "zh"])
def test_the_longest_runs_of_figures_stay_and_a_longer_text_is_refused(language):
    for piece in ("9", "1 ", "1,", "1-", "(1", "$", "<a1", "{1"):
        text = (piece * MAX_CHARACTERS)[: MAX_CHARACTERS - 1] + "1"
        assert spell_out(text, language) == text
    with pytest.raises(TooLongError):
        spell_out("1" * (MAX_CHARACTERS + 1), language)


@pytest.mark.parametrize(
    ("language", "text", "spoken"),
    [
        ("fr", "en mai 2024, rue 2024", "en mai deux mille vingt-quatre, rue 2024"),
        ("it", "nel 1998", "nel millenovecentonovantotto"),
        ("es", "mayo de 2024", "mayo de dos mil veinticuatro"),
        ("en", "$19.99 plus tax", "nineteen dollars and ninety nine cents plus tax"),
        ("en", "a $20 total", "a twenty dollar total"),
    ],
)
def test_a_neighbouring_word_settles_a_year_or_a_price(language, text, spoken):
    assert spell_out(text, language) == spoken
