"""Each word of a random Word file or PDF is spoken or listed as skipped, exactly once."""

import random
import re
from itertools import count

import pytest

from tests.text.office.files import field, paragraph, run, table, text_box, texts

WORD = re.compile("q[a-j]+z")


class Words:
    """Makes words that occur once, and remembers which of them are to be spoken."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.spoken = []
        self.skipped = []
        self._numbers = count(100_000)

    def take(self, is_spoken, most=4):
        numbers = [next(self._numbers) for _ in range(self.random.randint(1, most))]
        words = ["q" + "".join("abcdefghij"[int(d)] for d in str(n)) + "z" for n in numbers]
        (self.spoken if is_spoken else self.skipped).extend(words)
        return " ".join(words)

    def check(self, document, in_order):
        spoken = WORD.findall(" ".join(texts(document)))
        assert (spoken if in_order else sorted(spoken)) == self.spoken
        listed = WORD.findall(" ".join(each.text for each in document.skipped))
        assert sorted(listed) == self.skipped


def inline(words, is_spoken, depth):
    """Returns runs, which may be nested in anything that Word nests them in."""
    kind = words.random.randrange(9) if depth else 0
    if kind < 2:
        text = f" {words.take(is_spoken)} "
        cut = words.random.randrange(len(text))
        return run(text[:cut]) + run(text[cut:], "<w:b/>")
    if kind == 2:
        return run(f" {words.take(False)} ", "<w:vanish/>")
    if kind == 3:
        return text_box(blocks(words, is_spoken, depth - 1))
    if kind == 4:
        code = words.random.choice(["TOC", "INDEX", "REF a", "HYPERLINK b"])
        return field(code, inline(words, is_spoken and " " in code, depth - 1))
    tag = words.random.choice(["ins", "del", "moveTo", "moveFrom", "hyperlink", "smartTag", "sdt"])
    is_spoken &= tag not in ("del", "moveFrom")
    return f"<w:{tag}>{inline(words, is_spoken, depth - 1)}{inline(words, is_spoken, 0)}</w:{tag}>"


def blocks(words, is_spoken, depth):
    kind = words.random.randrange(6) if depth else 0
    if kind == 4:
        return table(*([blocks(words, is_spoken, depth - 1) for _ in range(2)] for _ in range(2)))
    if kind == 5:
        return f"<w:sdt><w:sdtContent>{blocks(words, is_spoken, depth - 1)}</w:sdtContent></w:sdt>"
    style = words.random.choice([None, None, "Heading1", "TOC1"])
    mark = words.random.choice(["", "", "<w:rPr><w:del/></w:rPr>"])
    runs = [inline(words, is_spoken and style != "TOC1", depth) for _ in range(2)]
    return paragraph(*runs, style=style, properties=mark)


@pytest.mark.parametrize("seed", range(40))
def test_every_word_of_a_word_file(word, seed):
    words = Words(seed)
    body = [paragraph(words.take(True)), *(blocks(words, True, 3) for _ in range(8))]
    kinds = ("header", "footer", "footnotes", "endnotes", "comments")
    document = word(*body, **{kind: blocks(words, False, 2) for kind in kinds})
    words.check(document, in_order=False)  # a text box follows its paragraph


@pytest.mark.parametrize("seed", range(40))
def test_every_word_of_a_pdf(pdf, seed):
    words = Words(seed)
    chance = words.random
    columns = chance.choice([[60], [60, 320]])
    rest = ""  # of a word that the line before broke
    for number in range(1, chance.randint(3, 5)):
        pdf.write(40, f"{words.take(False, 2)} {number}")
        for x in columns:
            y = 100
            for row in range(chance.randint(6, 30)):
                if not rest and row and chance.random() < 0.1:
                    pdf.write(y + 12, words.take(True, 2), x=x, size=14)
                    y += 36
                line = f"{rest} {words.take(True, 3)}".strip()
                cut = len(line) - chance.choice([0, 0, 3, 5])
                line, rest = line[:cut], line[cut:]
                mark = f"^{x}^ " if row == 1 else " "
                pdf.write(y, line.replace(" ", mark, 1) + "-" * bool(rest), x=x)
                y += 12
            pdf.write(720, f"^{x}^ {words.take(False)}", words.take(False), x=x, size=8)
        pdf.turn()
    pdf.write(100, f"{rest} the end.")
    words.check(pdf.read(), in_order=True)
