"""Translates Cartesia's phonemes and its one sound into the model's."""

import unicodedata

import regex

from voxcpm2_talker.text.tags import IPA

LAUGHTER = regex.compile(r"(?i)\[laughter\]")
# The IPA symbols for each ARPAbet phoneme. Sounds that English lacks go with the nearest one.
VOWELS = {
    "AA": "\u0251 a \u0252 \u0276",
    "AE": "æ",
    "AH": "ʌ ə ɐ ɘ ɵ ɤ",
    "AO": "ɔ",
    "AW": "aʊ aw au",
    "AY": "a\u026a aj ai",
    "EH": "ɛ œ",
    "ER": "ɝ ɚ ɜ ɞ ø ɜɹ ɜr",
    "EY": "e\u026a ej ei e",
    "IH": "\u026a ɨ ᵻ \u028f",
    "IY": "i",
    "OW": "oʊ ow ou əʊ əw o",
    "OY": "ɔ\u026a ɔj ɔi ɔ\u028f",
    "UH": "ʊ",
    "UW": "u ʉ \u026f",
}
CONSONANTS = {
    "B": "b β ɓ",
    "CH": "tʃ ʧ tɕ tʂ",
    "D": "d ɖ ɗ ɾ",
    "DH": "ð",
    "F": "f ɸ",
    "G": "g \u0261 ɟ \u0263 ɢ",
    "HH": "h x ɦ χ ħ ç",
    "JH": "dʒ ʤ dʑ dʐ",
    "K": "k c q",
    "L": "l ɫ ɭ ʎ ɬ",
    "M": "m ɱ",
    "N": "n ɳ ɴ",
    "N Y": "ɲ",
    "NG": "ŋ",
    "P": "p",
    "R": "ɹ r ɻ ʁ ʀ ɽ",
    "S": "s",
    "SH": "ʃ ʂ ɕ",
    "T": "t ʈ \u0294",
    "TH": "θ",
    "V": "v \u028b",
    "W": "w ʍ ɥ ɰ",
    "Y": "j y ʝ",
    "Z": "z",
    "ZH": "ʒ ʐ ʑ",
}
PHONEMES = {ipa: name for name, each in (VOWELS | CONSONANTS).items() for ipa in each.split()}
STRESSES = {"\u02c8": "1", "'": "1", "\u02cc": "2"}
SYLLABIC = "\u0329"  # under a consonant that is a syllable, as in "button"
TIES = regex.compile("[\u0361\u035c]")
SYMBOL = regex.compile(rf"(\L<symbols>)({SYLLABIC})?", symbols=[*PHONEMES, *STRESSES])


def in_the_models_codes(text: str) -> str:
    """Returns the text with `{HH AY1}` for `<<h|ai>>`, and `[laughing]` for `[laughter]`."""
    return IPA.sub(_phonemes, LAUGHTER.sub("[laughing]", text))


def _phonemes(block: regex.Match[str]) -> str:
    """Translates one word. Marks of length and tone are dropped, since ARPAbet has none."""
    phones = TIES.sub("", unicodedata.normalize("NFD", block["phones"])).replace("c\u0327", "ç")
    is_one_phone = phones.strip("".join(STRESSES) + "\u02d0") in PHONEMES
    if "|" not in phones and not is_one_phone and not STRESSES.keys() & set(phones) - {"'"}:
        return block[0]  # a quotation, such as <<Bonjour>>
    names = []
    stress = "0" if STRESSES.keys() & set(phones) else "1"
    for symbol, syllabic in SYMBOL.findall(phones.lower()):
        if symbol in STRESSES:
            stress = STRESSES[symbol]
        elif PHONEMES[symbol] in VOWELS:
            names.append(PHONEMES[symbol] + stress)
            stress = "0"
        else:
            names += ["AH0"] * bool(syllabic) + [PHONEMES[symbol]]
    return f"{{{' '.join(names)}}}" if names else block["phones"].replace("|", "")
