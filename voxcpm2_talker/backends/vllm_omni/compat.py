"""Every private member of vLLM or vllm-omni that we touch, and the versions that have them."""

import logging
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

SERIES = "0.30"


def misfit() -> str | None:
    """Returns why the installed vLLM and vllm-omni cannot serve this talker, or None."""
    for name in ("vllm-omni", "vllm"):
        try:
            found = version(name)
        except PackageNotFoundError:
            return f"{name} is not installed"
        if not f"{found}.".startswith(f"{SERIES}."):
            return f"{name} is {found}, and this talker needs {SERIES}"
    return None


@cache
def fits() -> bool:
    """Returns whether the versions suit the plugin, and warns once if they do not."""
    why = misfit()
    if why:
        logging.getLogger("vllm").warning("The voxcpm2-talker plugin stands down: %s", why)
    return not why


def count_usage_with(speech_server: Any, encode: Callable[[str], list[int]]) -> None:
    """Gives vllm-omni our tokenizer. It would load its own, and run the checkpoint's code."""
    speech_server._tts_tokenizer = lambda text, **_: {"input_ids": encode(text)}


def reread_uploads(speech_server: Any) -> None:
    speech_server._restore_uploaded_speakers()


def preempt(scheduler: Any, request: Any) -> None:
    scheduler.running.remove(request)
    scheduler._preempt_request(request, time.monotonic())
    scheduler.prev_step_scheduled_req_ids.discard(request.request_id)  # it may be back at once


class SizedSpans:
    """Lets a scheduler say how many positions each request gets. vLLM skips one that gets none."""

    positions_for: Callable[[Any, int], int]

    def _reserve_prefill_lookahead(self, request: Any, computed: int, offered: int) -> int:
        return min(offered, self.positions_for(request, computed))


def is_shutting_down(engine: Any) -> bool:
    return bool(engine._shutdown_called)
