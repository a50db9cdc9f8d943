"""Writes a Word equation on one line, so that its powers and fractions keep their meaning."""

from lxml.etree import _Element as Element

from voxcpm2_talker.text.documents.office.inline import POWER, SUPERSCRIPTS
from voxcpm2_talker.text.documents.office.word.package import W

M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
SEPARATORS = {"m": "; ", "mr": ", ", "eqArr": "; ", "func": " ", "oMathPara": "; "}


def linear(element: Element) -> str:
    """Returns an equation, or a part of one, as text such as "(a+b)/2"."""
    if element.tag in (f"{M}t", f"{W}t"):
        return element.text or ""
    name = str(element.tag).removeprefix(M)
    if name.endswith("Pr") or element.tag in (f"{W}del", f"{W}moveFrom"):
        return ""
    parts = [text for text in map(linear, element) if text]
    text = SEPARATORS.get(name, "").join(parts)
    match name:
        case "f":
            return " " + "/".join(map(_grouped, parts)) + " "
        case "sup" if text:
            return text.translate(SUPERSCRIPTS) if POWER.fullmatch(text) else f"^{_grouped(text)} "
        case "sub" | "lim" if text:
            return f" {_grouped(text)} "
        case "deg":
            return text.translate(SUPERSCRIPTS)
        case "rad" if parts:
            return " " + "".join(parts[:-1]) + f"√{_grouped(parts[-1])} "
        case "nary":
            return f" {_sign(element, 'chr', '∫')}{' '.join(parts)}"
        case "d":
            inside = _sign(element, "sepChr", "|").join(parts)
            return _sign(element, "begChr", "(") + inside + _sign(element, "endChr", ")")
    return text


def _grouped(text: str) -> str:
    text = text.strip()
    return text if text.isalnum() else f"({text})"


def _sign(element: Element, name: str, default: str) -> str:
    sign = element.find(f"{element.tag!s}Pr/{M}{name}")
    return default if sign is None else sign.get(f"{M}val", default)
