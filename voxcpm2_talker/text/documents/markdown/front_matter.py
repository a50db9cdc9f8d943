"""Tells a Markdown file's front matter from prose between two rules.

Dialogue such as "Anna: Hello." is valid YAML, so a YAML parser cannot tell them apart.
"""

from dataclasses import dataclass

import regex

FENCED = regex.compile(r"(?ms)---[ \t]*\n(?P<body>[\w-]+:.*?\n)(?:-{3,}|\.{3})[ \t]*$")
ENTRY = regex.compile(r"[\"']?(?P<key>\w[\w .:-]*?)[\"']?:(?P<value>.*)")
CONTINUATION = regex.compile(r"[\s#\]}-]|$")
SENTENCE_END = regex.compile(r"[\p{STerm}\u2026][\p{Pf}\"']?$")
FIELD_NAME = regex.compile(r"[a-z]")
USUAL_KEYS = {"title", "subtitle", "date", "description", "summary", "abstract", "excerpt", "tags"}
USUAL_KEYS |= {"categories", "keywords", "layout", "slug", "permalink", "draft", "lang", "aliases"}


@dataclass(frozen=True)
class FrontMatter:
    title: str | None
    text: str


def split_front_matter(source: str) -> tuple[FrontMatter | None, str]:
    """Returns the front matter, if there is any, and the Markdown to read. Lines end in LF."""
    fenced = FENCED.match(source)
    if fenced is None:
        return None, source
    fields = _fields(fenced["body"])
    if fields is None or _is_dialogue(fields):
        # Without a blank line, the second rule would underline the prose as a heading.
        end = fenced.end("body")
        return None, f"{source[:end]}\n{source[end:]}"
    titles = (value.strip("\"'") for key, value in fields if key.lower() == "title")
    return FrontMatter(next(titles, None) or None, fenced["body"]), source[fenced.end() :]


def _fields(body: str) -> list[tuple[str, str]] | None:
    """Returns the top-level keys with their values, or None if a line is not YAML."""
    fields = []
    for line in body.splitlines():
        if entry := ENTRY.match(line):
            fields.append((entry["key"], entry["value"].strip()))
        elif not CONTINUATION.match(line):
            return None
    return fields


def _is_dialogue(fields: list[tuple[str, str]]) -> bool:
    """Looks for a key written like a person's name, or a value that ends like a sentence.

    Beside a usual key such as `title`, one line must show both signs.
    """
    unusual = [(key, value) for key, value in fields if key.lower() not in USUAL_KEYS]
    shows = all if len(unusual) < len(fields) else any
    return any(
        shows([not FIELD_NAME.match(key), SENTENCE_END.search(value)]) for key, value in unusual
    )
