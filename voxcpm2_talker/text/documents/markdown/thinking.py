"""Removes the reasoning that a language model writes before its answer, in `<think>` tags."""

import regex

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text.documents.document import Skipped, note_skipped

TAGS = ("<think>", "<thinking>")
OPENING = regex.compile(r"\s*+<think(?:ing)?>")
CLOSING = regex.compile(r"</think(?:ing)?>")
BODY = r"(?P<body>(?:[^<]++|<(?!/?think(?:ing)?>))*+)"
CODE_BLOCK = r"^ {0,3}(?P<fence>```|~~~)[^`\n]*+$(?s:.*?)(?:^ {0,3}(?P=fence)|\Z)"
THINKING = regex.compile(
    rf"(?m){CODE_BLOCK}(*SKIP)(*FAIL)|(?:^|\G)[ \t]*+<think(?:ing)?>{BODY}{CLOSING.pattern}[ \t]*+"
)
# Many chat templates write the opening tag themselves, so the model's text has only the other.
UNOPENED = regex.compile(rf"{BODY}(?<=\n){CLOSING.pattern}[ \t]*+(?:\n|\Z)")


def without_thinking(source: str, skipped: list[Skipped]) -> str:
    """Returns Markdown without the reasoning that begins a line and is closed."""

    def skip(thinking: regex.Match[str]) -> str:
        note_skipped(skipped, "thinking", thinking["body"])
        return ""

    if "</think" not in source:
        return source
    unopened = UNOPENED.match(source)
    if unopened and "```" not in unopened["body"]:
        source = skip(unopened) + source[unopened.end() :]
    return THINKING.sub(skip, source)


class ThinkingFilter:
    """Removes the reasoning from the start of a text that arrives in passages."""

    def __init__(self) -> None:
        self._held = ""  # what may be the start of a tag
        self._is_thinking = False
        self._has_answer = False

    def read(self, passage: str) -> str:
        if self._has_answer:
            return passage
        text = self._held + passage
        self._held = ""
        start = 0
        while tag := (CLOSING.search if self._is_thinking else OPENING.match)(text, start):
            self._is_thinking = not self._is_thinking
            start = tag.end()
        rest = text[start:]
        if self._is_thinking or any(each.startswith(rest.lstrip()) for each in TAGS):
            self._held = rest[-len("</thinking>") :]
            return ""
        self._has_answer = True
        return rest.lstrip(" \t") if start else rest

    def check_is_closed(self) -> None:
        """Refuses a text that ends inside its reasoning, since none of it has been spoken."""
        if self._is_thinking:
            raise RequestError("<think> has no </think> after it, so there is no answer to speak")
