"""Reads spelled numbers back into values. It shares no table with the product or with CLDR."""

import re
import unicodedata
from decimal import Decimal
from functools import cache

HINDI = """शून्य एक दो तीन चार पाँच छह सात आठ नौ दस ग्यारह बारह तेरह चौदह पन्द्रह सोलह सत्रह अठारह उन्नीस
बीस इक्कीस बाईस तेईस चौबीस पच्चीस छब्बीस सत्ताईस अट्ठाईस उनतीस तीस इकतीस बत्तीस तैंतीस चौंतीस पैंतीस छत्तीस
सैंतीस अड़तीस उनतालीस चालीस इकतालीस बयालीस तैंतालीस चौवालीस पैंतालीस छियालीस सैंतालीस अड़तालीस उनचास
पचास इक्यावन बावन तिरेपन चौवन पचपन छप्पन सत्तावन अट्ठावन उनसठ साठ इकसठ बासठ तिरेसठ चौंसठ पैंसठ छियासठ
सड़सठ अड़सठ उनहत्तर सत्तर इकहत्तर बहत्तर तिहत्तर चौहत्तर पचहत्तर छिहत्तर सतहत्तर अठहत्तर उनासी अस्सी इक्यासी
बयासी तिरासी चौरासी पचासी छियासी सत्तासी अट्ठासी नवासी नब्बे इक्यानबे बानबे तिरानबे चौरानबे पंचानबे छियानबे
सत्तानबे अट्ठानबे निन्यानबे"""

# For each language: the words that count up from zero, other words that add, the words that
# multiply, the words that only join, and the decimal separator. A slash parts a word's forms.
WORDS = {
    "en": (
        "zero/oh one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
        " fifteen sixteen seventeen eighteen nineteen twenty",
        "thirty=30 forty=40 fifty=50 sixty=60 seventy=70 eighty=80 ninety=90",
        "hundred=2 thousand=3 million=6 billion=9 trillion=12",
        "",
        "point",
    ),
    "da": (
        "nul en/et to tre fire fem seks syv otte ni ti elleve tolv tretten fjorten femten seksten"
        " sytten atten nitten tyve",
        "tredive=30 fyrre=40 halvtreds=50 tres=60 halvfjerds=70 firs=80 halvfems=90",
        "hundrede=2 tusind/tusinde=3 million/millioner=6 milliard/milliarder=9",
        "og",
        "komma",
    ),
    "de": (
        "null ein/eins/eine zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn"
        " vierzehn fünfzehn sechzehn siebzehn achtzehn neunzehn zwanzig",
        "dreißig=30 vierzig=40 fünfzig=50 sechzig=60 siebzig=70 achtzig=80 neunzig=90",
        "hundert=2 tausend=3 million/millionen=6 milliarde/milliarden=9",
        "und",
        "komma",
    ),
    "es": (
        "cero un/uno/ún dos/dós tres/trés cuatro cinco seis/séis siete/sete ocho nueve/nove"
        " diez/dieci once doce trece catorce quince",
        "veinte/veinti=20 treinta=30 cuarenta=40 cincuenta=50 sesenta=60 setenta=70 ochenta=80"
        " noventa=90 cien/ciento=100 quinientos=500",
        "cientos=2 mil=3 millón/millones=6",
        "y",
        "coma",
    ),
    "fr": (
        "zéro un deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze quinze"
        " seize",
        "vingt=20 trente=30 quarante=40 cinquante=50 soixante=60 septante=70"
        " quatre-vingt/quatre-vingts=80 nonante=90",
        "cent/cents=2 mille=3 million/millions=6 milliard/milliards=9",
        "et/-",
        "virgule",
    ),
    "hi": (HINDI, "", "सौ=2 हज़ार=3 लाख=5 करोड़=7 अरब=9 खरब=11", "", "दशमलव"),
    "id": (
        "nol/kosong satu/se dua tiga empat lima enam tujuh delapan/lapan sembilan belas",
        "",
        "puluh=1 ratus=2 ribu=3 juta=6 miliar/bilion=9",
        "",
        "koma|perpuluhan",
    ),
    "it": (
        "zero un/uno due tre/tré quattro cinque sei sette otto nove dieci undici dodici tredici"
        " quattordici quindici sedici diciassette diciotto diciannove venti/vent",
        "trenta/trent=30 quaranta/quarant=40 cinquanta/cinquant=50 sessanta/sessant=60"
        " settanta/settant=70 ottanta/ottant=80 novanta/novant=90",
        "cento/cent=2 mille/mila=3 milione/milioni=6 miliardo/miliardi=9",
        "",
        "virgola",
    ),
    "nl": (
        "nul een twee drie vier vijf zes zeven acht negen tien elf twaalf dertien veertien"
        " vijftien zestien zeventien achttien negentien twintig",
        "dertig=30 veertig=40 vijftig=50 zestig=60 zeventig=70 tachtig=80 negentig=90",
        "honderd=2 duizend=3 miljoen=6 miljard=9",
        "en/ën",
        "komma",
    ),
    "no": (
        "null én/ett to tre fire fem seks sju åtte ni ti elleve tolv tretten fjorten femten"
        " seksten sytten atten nitten tjue",
        "tretti=30 førti=40 femti=50 seksti=60 sytti=70 åtti=80 nitti=90",
        "hundre=2 tusen=3 million/millioner=6 milliard/milliarder=9",
        "og",
        "komma",
    ),
    "pt": (
        "zero um dois três quatro cinco seis sete oito nove dez onze doze treze catorze quinze"
        " dezesseis/dezasseis dezessete/dezassete dezoito dezenove/dezanove vinte",
        "trinta=30 quarenta=40 cinquenta=50 sessenta=60 setenta=70 oitenta=80 noventa=90"
        " cem/cento=100 duzentos=200 trezentos=300 quinhentos=500",
        "centos=2 mil=3 milhão/milhões=6 bilhão/bilhões=9",
        "e",
        "vírgula",
    ),
    "sv": (
        "noll en/ett/et två tre fyra fem sex sju åtta nio tio elva tolv tretton fjorton femton"
        " sexton sjutton arton nitton tjugo",
        "trettio=30 fyrtio=40 femtio=50 sextio=60 sjuttio=70 åttio=80 nittio=90",
        "hundra=2 tusen=3 miljon/miljoner=6 miljard/miljarder=9",
        "",
        "komma",
    ),
    "th": (
        "ศูนย์ หนึ่ง/เอ็ด สอง/ยี่ สาม สี่ ห้า หก เจ็ด แปด เก้า",
        "",
        "สิบ=1 ร้อย=2 พัน=3 หมื่น=4 แสน=5 ล้าน=6",
        "",
        "จุด",
    ),
    "tr": (
        "s\u0131f\u0131r bir iki üç dört beş alt\u0131 yedi sekiz dokuz on",
        "yirmi=20 otuz=30 k\u0131rk=40 elli=50 altm\u0131ş=60 yetmiş=70 seksen=80 doksan=90",
        "yüz=2 bin=3 milyon=6 milyar=9",
        "",
        "virgül",
    ),
    "vi": (
        "không một/mốt hai ba bốn/tư năm/lăm sáu bảy tám chín mười",
        "",
        "mươi=1 trăm=2 nghìn=3 triệu=6 tỷ=9",
        "lẻ",
        "phẩy",
    ),
    "zh": ("零 一 二/两 三 四 五 六 七 八 九", "", "十=1 百=2 千=3 万=4 亿=8", "", "点"),
    "ja": ("零/ゼロ 一 二 三 四 五 六 七 八 九", "", "十=1 百=2 千=3 万=4 億=8 兆=12", "", "点"),
}
WORDS["ms"] = WORDS["id"]


@cache
def table(language):
    """Returns each word's value, and whether it multiplies."""
    counting, adding, multiplying, joining, _ = WORDS[language]
    entries = [(word, (value, False)) for value, word in enumerate(counting.split())]
    entries += [(word, (int(n), False)) for word, n in re.findall(r"(\S+)=(\d+)", adding)]
    entries += [(word, (10 ** int(n), True)) for word, n in re.findall(r"(\S+)=(\d+)", multiplying)]
    entries += [(joining, None), (" ", None)]
    return {nfc(form): meaning for word, meaning in entries for form in word.split("/") if form}


def nfc(text):
    return unicodedata.normalize("NFC", text)


def meanings(words, language):
    """Returns the meaning of each word, longest first, or None if some letters are no word."""
    if not words:
        return []
    known = table(language)
    for word in sorted(filter(words.startswith, known), key=len, reverse=True):
        rest = meanings(words[len(word) :], language)
        if rest is not None:
            return [known[word], *rest] if known[word] else rest
    return None


def whole_number(words, language):
    parts = meanings(nfc(words.lower()), language)
    assert parts, f"{words!r} is no number in {language}"
    # In Chinese, 一万一 is 11,000.
    assert language != "zh" or not re.search("[百千万亿][一二两三四五六七八九]$", words), words
    terms = []
    for value, multiplies in parts:
        factors = []
        while multiplies and terms and terms[-1] < value:
            factors.append(terms.pop())
        if language == "zh" and not any(factors):  # 零 only marks a gap
            factors = []
        terms.append(value * (sum(factors) if factors else 1))
    return sum(terms)


def digits(words, language):
    parts = meanings(nfc(re.sub("[,，、]", "", words.lower())), language)
    assert parts, f"{words!r} are no digits in {language}"
    return "".join(str(value) for value, _ in parts)


def number(words, language):
    whole, *fraction = re.split(WORDS[language][-1], words.lower())
    if not fraction:
        return Decimal(whole_number(whole, language))
    after = digits(fraction[0], language)
    if len(after) != len(meanings(nfc(fraction[0]), language)):  # "virgule vingt-cinq"
        after = whole_number(fraction[0], language)
    return Decimal(f"{whole_number(whole, language)}.{after}")
