"""Each word of a generated document is spoken or listed as skipped, and never both."""

import random
import re
from collections import Counter
from itertools import product

import pytest

from tests.books.epubs import files_of, write_epub
from voxcpm2_talker import Book

# In a piece, S stands for words that are spoken, and K for words that are skipped.
PLACE = re.compile(r"(?<![A-Za-z])[SK](?![A-Za-z])")
WORD = re.compile(r"zq[a-z]{3}")
PLAIN = [
    "S. S,\nS.",
    "Chapter IV. S",
    "Chapter 2\nThen S.",
    "第二章 S\n\u3000\u3000S。",
    "* * *",
    "_S\nS_ S.[7] S_",
    "S.[1]\n\n[1] K\nK.",
    "[Illustration: K [K]\n\nK]",
    "S[A] S.\n\n[Footnote A: K.]",
    "S 駅《えき》\uff3b\uff03K\uff3d S [S] (S) {S}",
    "S <S> a<S",
]
MARKDOWN = [
    "S **S** *S* `S` ~~S~~ 3*S.",
    "## S",
    "S\n===",
    "- S\n- [x] S\n  1. S",
    "> S\nS",
    "```\nS[i](S)\n```",
    "| S | S |\n|-|-|\n| S |\n| S | | S | S |",
    '[S](https://example.com "K") ![K](a.png)',
    "S[^n] S.\n\n[^n]: K\n    K.",
    '[K]: https://example.com "K"',
    "[S]: S.",
    "S <!-- K --> S <title> S <b>S</b>.",
    "<div hidden>K</div>",
    "<details><summary>S</summary>\n\nS\n\n</details>",
    "<think>\nK\n\nK</think>S",
    "---",
]
HTML = [
    "<p>S <i>S</i><br/>S &amp; S.</p>",
    "<h2>S</h2>",
    "<ol><li>S</li><li>S<ul><li>S</li></ul>S</li></ol>",
    "<table><tr><th>S</th><td></td><td><p>S</p></td></tr></table>",
    '<p>S<a epub:type="noteref" href="#n">K</a> S</p><aside epub:type="footnote">K</aside>',
    '<p>S<span style="display:none">K <b>K</b></span> S<sup>2</sup> <sub>S</sub></p>',
    '<nav><a href="#a">K</a><img alt="K"/></nav>',
    '<figure><img alt="K"/><figcaption>S</figcaption></figure>',
    '<section epub:type="titlepage">K<p epub:type="dedication">S</p>K</section>',
    "<svg><title>K</title><text>S</text><desc>K</desc></svg>",
    "<p><ruby>S<rp>K</rp><rt>K</rt></ruby> <ruby><img/><rt>S</rt></ruby></p>",
    "<math><msup><mi>S</mi><mi>S</mi></msup><annotation>K</annotation></math>",
    '<h3>Contents</h3><p><a href="#a">K</a></p><p><a href="#b">K</a></p><h3>S</h3>',
    '<div class="toc pagebreak">S <![CDATA[S]]> <!-- K --> S</div>',
    "<noscript>K</noscript><select><option>K</option></select><textarea>S</textarea>",
    "<p>S a<b S</p>",
    "<hr/>",
]
LICENCE = "K\n\n*** START OF THE PROJECT GUTENBERG EBOOK K ***\n\n{}\n\n"
LICENCE += "*** END OF THE PROJECT GUTENBERG EBOOK K ***\n\nK"
MENU = "<ul>" + '<li><a href="/a">K</a></li>' * 4 + "</ul>"
ARTICLE = "<p>" + "S, and then S. " * 12 + "</p>"


class Author:
    """Fills pieces with words that each occur once."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.words = {"S": [], "K": []}
        self._unused = ("zq" + "".join(each) for each in product("abcdefghijklmnop", repeat=3))

    def some(self, pieces):
        return "\n\n".join(self.rng.choices(pieces, k=12))

    def fill(self, template):
        return PLACE.sub(self._words, template)

    def _words(self, place):
        words = [next(self._unused) for _ in range(self.rng.randint(1, 3))]
        self.words[place[0]] += words
        return " ".join(words)


def written(author, kind, folder, spoil=lambda text: text):
    path = folder / f"a.{kind}"
    if kind == "epub":
        pages = {f"{n}.xhtml": spoil(author.fill(author.some(HTML))) for n in range(3)}
        return write_epub(path, files_of(pages, {}, author.rng.choice([2, 3])))
    template = {
        "txt": author.rng.choice([LICENCE, "{}"]).format(f"S.\n\n{author.some(PLAIN)}"),
        "md": f"---\ntags: K\n---\nS.\n\n{author.some(MARKDOWN)}",
        "html": f"<body>{author.some(HTML)}</body>",
        "htm": f"<body>{MENU}<div>{ARTICLE}{author.some(HTML)}{ARTICLE}</div>{MENU}</body>",
    }[kind]
    newline = author.rng.choice(["\n", "\r\n", "\r"])
    path.write_bytes(spoil(author.fill(template)).replace("\n", newline).encode())
    return path


def heard_and_listed(path, **options):
    book = Book.read(path)
    spoken = " ".join(each.spoken for each in book.preview(**options))
    return WORD.findall(spoken), WORD.findall(" ".join(book.skipped))


@pytest.mark.parametrize("kind", ["txt", "md", "html", "epub"])
def test_prose_is_spoken_in_order_and_the_rest_is_listed(tmp_path, kind):
    for seed in range(40):
        author = Author(seed)
        path = written(author, kind, tmp_path)
        heard, listed = heard_and_listed(path, output="a.m4b" if seed % 2 else "a.wav")
        assert heard == author.words["S"], seed
        assert sorted(listed) == author.words["K"], seed


@pytest.mark.parametrize("kind", ["txt", "md", "html", "epub", "htm"])
def test_no_word_is_lost_when_some_marks_are_missing(tmp_path, kind):
    mark = re.compile(r"</?(?!zq)[a-z]+>|<!--|-->|```|[\]_|]|\n(?=\n)")
    for seed in range(10 if kind == "htm" else 40):
        author = Author(seed)

        def spoil(text, rng=author.rng):
            return mark.sub(lambda each: " " if rng.random() < 0.15 else each[0], text)

        heard, listed = heard_and_listed(written(author, kind, tmp_path, spoil))
        assert Counter(heard + listed) == Counter(author.words["S"] + author.words["K"]), seed
