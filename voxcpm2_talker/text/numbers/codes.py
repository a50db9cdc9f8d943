"""Spells out telephone numbers and codes, digit by digit, in any language."""

import regex

from voxcpm2_talker.text.numbers import cldr
from voxcpm2_talker.text.numbers.scanner import WORD_END, Context, Match, Rule, rule

CODE_WORD = (
    r"(?i:\b(?:(?:pass|post|zip|pin|sms-|bestätigungs|sicherheits|verificatie)?code|pin|otp|zip"
    r"|password|código|codice|kode?|koden|kodu(?:nuz)?|mã(?: xác (?:minh|nhận|thực))?"
    r"|कोड|ओटीपी|पिन)\b)|รหัส"
    r"|[验驗][证證][码碼]|密[码碼]|取件[码碼]|[邮郵][编編]|コード|暗証番号|郵便番号"
)
PHONE_WORD = (
    r"(?i:\b(?:(?:tele)?phone|tel|fax|t[eé]l[eé](?:phone|fono?|fone|foon|pon)|फ़?ोन)\b)"
    r"|电话|電話|手[机機]|[热熱][线線]|[拨撥]打|致[电電]"
)
FILLER = (
    r"(?i:number|is|ist|lautet|est|es|é|è|er|är|adalah|ialah|là|คือ|है|नंबर"
    r"|[号號][码碼]?|番号|是|[为為]|は)"
)
GAP = rf"(?:[ .:]{{0,3}}{FILLER}){{0,2}}(?:[ :]{{0,3}}|\. ?(?<=(?i:tel)\. ?))"
# Close to one of these words a number may be a code, even where no rule is sure of it.
NEARBY = regex.compile(
    rf"{CODE_WORD}|{PHONE_WORD}|(?i:\b(?:call|dial|number|nummer|num[eé]ro|número|notruf|nomor"
    r"|appele[rz]|llam[ae]|chiama|ligue|bel|ring|rufen?|नंबर)\b)|[号號][码碼]|番号"
)

PLUS = {
    "es": "más ",
    "it": "più ",
    "no": "pluss ",
    "pt": "mais ",
    "tr": "art\u0131 ",
    "ms": "tambah ",
}
PLUS |= {"hi": "प्लस ", "th": "บวก ", "vi": "cộng ", "zh": "加", "ja": "プラス"}

NORTH_AMERICAN = r"(?:\+?1[ -])?(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}-)[0-9]{3}-[0-9]{4}"
THOUSANDS = r"\+[0-9]{1,3}(?: [0-9]{3}){1,5}(?![ -]?[0-9])"
INTERNATIONAL = (
    rf"(?!{THOUSANDS})(?=(?:[ ()+-]{{0,2}}[0-9]){{9}})"
    r"\+[1-9][0-9]{0,2}(?: \([0-9]{1,4}\))?(?:[ -][0-9]{1,11}){1,6}"
)
GROUPS = r"[0-9]{2,12}(?:[ -][0-9]{2,8}){0,4}"
# "The code is 4829 lines long", and "手机1999元", which is a price.
COUNTED = (
    r" (?!(?:is|as|was|has|expires)\b)[a-z]{2,}s\b| ?[元块塊円万萬亿億多台部个個次行年%\p{Sc}]"
)


def by_digit(found: Match, context: Context) -> str:
    """Spells each digit, with a comma between groups."""
    groups = [cldr.digits(group, context.locale) for group in regex.findall("[0-9]+", found[0])]
    if context.locale == "ja":
        words = "、".join(groups).replace("零", "ゼロ")
    else:
        words = ("，" if context.locale == "zh" else ", ").join(groups)
    return PLUS.get(context.locale[:2], "plus ") + words if found[0].startswith("+") else words


def rules(end: str) -> list[Rule]:
    """Returns the rules for running text, where `end` matches the end of a token."""
    patterns = [
        NORTH_AMERICAN,
        INTERNATIONAL,
        rf"(?<=(?:{CODE_WORD}){GAP})[0-9]{{3,10}}(?:[ -][0-9]{{3,4}})?(?!{COUNTED})",
        rf"(?<=(?:{PHONE_WORD}){GAP})(?=(?:[ -]?[0-9]){{7}}){GROUPS}(?!{COUNTED})",
        rf"[0-9]{{4,8}}(?= is your (?:[\w-]{{1,20}} ){{0,3}}(?:{CODE_WORD}))",
    ]
    return [rule(pattern, by_digit, end) for pattern in patterns]


def may_be_a_code(context: Context) -> bool:
    return bool(NEARBY.search(context.before) or NEARBY.search(context.after))


RULES = rules(WORD_END)
KINDS = {
    "digits": [rule(r"[0-9]{1,100}(?:[ -][0-9]{1,100}){0,20}", by_digit)],
    "telephone": [rule(r"\+?(?:[ ()./-]{0,2}[0-9]){3,20}", by_digit)],
}
