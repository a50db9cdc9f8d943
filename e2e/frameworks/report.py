"""Each script here is given a server's URL and a text, and writes what its clients received."""

import asyncio
import base64
import json
import sys
from pathlib import Path

KEY, VOICE = "none", "onyx"


def received(chunks, rate, **more):
    return {"audio": base64.b64encode(b"".join(chunks)).decode(), "rate": rate, **more}


def run(main):
    out, *arguments = sys.argv[1:]
    Path(out).write_text(json.dumps(asyncio.run(asyncio.wait_for(main(*arguments), 300))))
