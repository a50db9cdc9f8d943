"""Decides from the flag and the `OTEL_*` variables whether a server traces."""

import logging
import os
from importlib.util import find_spec

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.server.tracing.tracer import Tracer

logger = logging.getLogger(__name__)

PROTOCOLS = "grpc", "http/protobuf"


def open_tracer(endpoint: str | None) -> Tracer:
    """Returns the tracer for `--otlp-traces-endpoint`, or else for the variables."""
    protocol = export_protocol(endpoint)
    if protocol is None:
        return Tracer()
    if not _has_sdk():  # a cluster may set the variables for every container
        logger.warning("OTEL_EXPORTER_OTLP_* is ignored without this package's [otel] extra")
        return Tracer()
    from voxcpm2_talker.server.tracing.otlp import OtlpTracer

    return OtlpTracer(endpoint, protocol)


def export_protocol(endpoint: str | None) -> str | None:
    """Returns the protocol of the export, or None if tracing is off. Raises `TalkerError`."""
    exporters = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_disabled or not (endpoint or (_variable("ENDPOINT") and "otlp" in exporters)):
        return None
    if endpoint and not _has_sdk():
        raise TalkerError("--otlp-traces-endpoint needs this package's [otel] extra; install it")
    protocol = _variable("PROTOCOL") or "grpc"  # as in vLLM
    if protocol not in PROTOCOLS:
        raise TalkerError(
            f"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL or OTEL_EXPORTER_OTLP_PROTOCOL must be "
            f"{' or '.join(PROTOCOLS)}, not {protocol!r:.80}"
        )
    return protocol


def _variable(name: str) -> str:
    of_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (of_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def _has_sdk() -> bool:
    exporters = (f"opentelemetry.exporter.otlp.proto.{name}" for name in ("grpc", "http"))
    try:
        return all(map(find_spec, exporters))
    except ModuleNotFoundError:  # a parent package is missing
        return False
