"""Picks a language's rules, and applies them to a text or to a number of a named kind."""

from voxcpm2_talker.text.numbers import cjk, codes, english, english_dates, others
from voxcpm2_talker.text.numbers.scanner import Context, Grammar, plain_copy, scan

# The regions whose words differ from those of their language, with the CLDR locale for each.
REGIONS = {
    "pt-BR": "pt_BR",
    **{f"pt-{region}": "pt_PT" for region in ("PT", "AO", "CV", "GW", "MO", "MZ", "ST", "TL")},
    **{f"fr-{region}": "fr_BE" for region in ("BE", "CH")},
    **{f"en-{region}": "en_GB" for region in ("GB", "AU", "CA", "IE", "IN", "NZ", "ZA")},
}


def spell_out(text: str, language: str) -> str:
    locale = _locale(language)
    grammar = _grammar(locale)
    return scan(text, grammar, locale) if grammar else text


def spell_as(text: str, kind: str, language: str) -> str:
    locale = _locale(language)
    grammar = _grammar(locale)
    if grammar is None:
        return text
    figures = text.strip()
    plain = plain_copy(figures, locale)
    for pattern, spell in (codes.KINDS | grammar.kinds).get(kind, []):
        if found := pattern.fullmatch(plain):
            words = spell(found, Context("", "", locale))
            return text.replace(figures, words) if words else text
    return text


def _locale(language: str) -> str:
    return REGIONS.get(language, language.partition("-")[0])


def _grammar(locale: str) -> Grammar | None:
    language = locale.partition("_")[0]
    if language == "en":
        rules = [*codes.RULES, *english_dates.RULES, *english.RULES]
        return Grammar(rules, english.KINDS | english_dates.KINDS)
    if language in cjk.LANGUAGES:
        return cjk.GRAMMAR
    return others.grammar(locale) if language in others.LANGUAGES else None
