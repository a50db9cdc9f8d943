"""Every difference between the versions of vLLM and vllm-omni that we serve on.

Also every private member of theirs that we touch, which all of these versions have.
"""

import logging
import re
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple


class Series(NamedTuple):
    chat_utils: str  # the module of `ChatTemplateResolutionError`
    admission_limits: tuple[str, ...]  # the scheduler's bounds on its running requests


SERIES = {
    "0.30": Series("vllm.entrypoints.chat_utils", ("max_num_running_reqs",)),
    "0.32": Series("vllm.renderers.chat_utils", ("max_num_running_reqs", "max_num_active_reqs")),
}


def misfit() -> str | None:
    """Returns why the installed vLLM and vllm-omni cannot serve this talker, or None."""
    try:
        omni = version("vllm-omni")
        series = _series_of(omni)
        if series not in SERIES:
            return f"vllm-omni is {omni}, and this talker needs {' or '.join(SERIES)}"
        vllm = version("vllm")
    except PackageNotFoundError as error:
        return f"{error.name} is not installed"
    if _series_of(vllm) != series:
        return f"vllm is {vllm}, and vllm-omni {omni} needs {series}"
    return None


def _series_of(release: str) -> str:
    return ".".join(release.split(".")[:2])


def _installed() -> Series:
    return SERIES[_series_of(version("vllm"))]


@cache
def fits() -> bool:
    """Returns whether the versions suit the plugin, and warns once if they do not."""
    why = misfit()
    if why:
        logging.getLogger("vllm").warning("The voxcpm2-talker plugin stands down: %s", why)
    return not why


def no_chat_error(message: str) -> Exception:
    """Returns the error by which a renderer tells vLLM that its model has no chat template."""
    error: Exception = import_module(_installed().chat_utils).ChatTemplateResolutionError(message)
    return error


def allow_running(scheduler: Any, count: int) -> None:
    """Lets vLLM's scheduler keep `count` requests running, whatever `max_num_seqs` is."""
    for limit in _installed().admission_limits:
        setattr(scheduler, limit, count)


def newer_refusals(config: Any) -> dict[str, object]:
    """Returns the remedies for settings that 0.30 lacks, each with whether it applies."""
    scheduling = config.scheduler_config
    return {
        "replace --max-num-active-seqs with --max-num-seqs": (
            getattr(scheduling, "max_num_active_seqs", None)
        ),
        "remove --long-prefill-token-threshold-adaptive, since deadlines size each prefill": (
            getattr(scheduling, "long_prefill_token_threshold_adaptive", False)
        ),
        "remove --aux-output-config and --enable-return-routed-experts": (
            hasattr(config, "aux_output_config") and config.aux_output_config.enabled
        ),
    }


def sets_logging(flags: list[str]) -> bool:
    """Returns whether a flag of 0.32 configures the log, which our quiet default would override."""
    return any(re.match("--(log[-_]level|logging[-_]config)", flag) for flag in flags)


def clip_samples(samples: Any) -> Any:
    """Returns the samples of an offline prompt's clip, which 0.32 also takes as float32 bytes."""
    return memoryview(samples).cast("f") if isinstance(samples, bytes) else samples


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
