"""Keeps a voice's consent text out of vllm-omni's log lines."""

import logging
import re

SPEECH_LOGGER = "vllm_omni.entrypoints.openai.serving_speech"
# vllm-omni names a file NAME_CONSENT_TIME. The time alone is enough to find it.
NAME_AND_CONSENT = re.compile(r"[\w.-]+(?=_\d{10}\.safetensors)")


def hide_consent_in_logs() -> None:
    logging.getLogger(SPEECH_LOGGER).addFilter(_redact)


def _redact(record: logging.LogRecord) -> bool:
    if str(record.msg).endswith("consent ID '%s'") and isinstance(record.args, tuple):
        record.args = (*record.args[:-1], "***")
    if ".safetensors" in (message := record.getMessage()):
        record.msg = NAME_AND_CONSENT.sub("*", message)
        record.args = ()
    return True
