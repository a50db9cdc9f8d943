"""What a server prints once it is ready."""

import json
from argparse import Namespace

from voxcpm2_talker.inputs.checkpoint import DEMO_NOTE
from voxcpm2_talker.server.config import WILDCARDS, Settings


def greeting(model: str, args: Namespace, settings: Settings) -> str:
    host = WILDCARDS.get(settings.host, settings.host)
    host = f"[{host}]" if ":" in host else host
    url = f"{'https' if args.ssl_certfile else 'http'}://{host}:{args.port}"
    has_keys = settings.key_file or settings.for_server().api_keys
    key = " -H 'Authorization: Bearer YOUR_KEY'" if has_keys else ""
    body = json.dumps({"input": "Hello, the next train leaves platform four at ten fifteen."})
    port = settings.wyoming_port
    wyoming = f"Wyoming, for Home Assistant, is on port {port}.\n\n" if port else ""
    return (
        f"\nvoxcpm2-talker is ready. Open {url}/ in a browser, or try:\n\n"
        f"  curl {url}/v1/audio/speech -H 'Content-Type: application/json'{key} "
        f"-d '{body}' -o hello.wav\n\n"
        f"{wyoming}{DEMO_NOTE if model == 'demo' else ''}"
    )
