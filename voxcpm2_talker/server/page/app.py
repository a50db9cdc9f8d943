"""Serves the page's files. They hold no secret, so they need no key."""

from pathlib import Path
from urllib.parse import quote

from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from voxcpm2_talker.inputs.checkpoint import DEMO_WORDS

STATIC = Path(__file__).with_name("static")
# `mimetypes` goes by the machine's own tables, and a browser runs no module of a wrong type.
TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
FILES = {"/": ((STATIC / "index.html").read_bytes(), "text/html")} | {
    f"/page/{file.name}": (file.read_bytes(), TYPES[file.suffix])
    for file in STATIC.iterdir()
    if file.suffix in TYPES
}
FILES["/page/demo-words.txt"] = DEMO_WORDS.read_bytes(), "text/plain"
PAGE_PATHS = frozenset({"", *FILES})  # "" is a root path without its last slash

POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "media-src blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # with the next, no string can be parsed as HTML
    "trusted-types 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, a POST may have `Origin: null`
    "Cache-Control": "no-cache",  # or an upgrade could mix old modules with new ones
}


async def page(scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a GET or HEAD of one of `PAGE_PATHS`."""
    root = scope.get("root_path", "").rstrip("/")
    if path := scope["path"].removeprefix(root):
        content, kind = FILES[path]
        response = Response(content, headers=HEADERS, media_type=kind)
    else:  # the page's URLs are relative, and would resolve beside the root path
        response = RedirectResponse(f"./{quote(root.rpartition('/')[2])}/")
    await response(scope, receive, send)
