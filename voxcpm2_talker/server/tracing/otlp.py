"""Sends spans to a collector, with the OpenTelemetry SDK."""

import atexit
import threading
from collections.abc import Mapping

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from voxcpm2_talker.server.tracing.tracer import CLOSING_SECONDS, Tracer
from voxcpm2_talker.synthesis.spans import Attribute, Span
from voxcpm2_talker.version import version

SERVICE = "voxcpm2-talker"
PREFIX = "voxcpm2."
STANDARD_NAMES = {"status": "http.response.status_code"}


class OtlpTracer(Tracer):
    """Exports from a thread, through a bounded queue, so that no call waits for the collector.

    Its provider is not the global one, through which vLLM would send spans of no request.
    """

    def __init__(self, endpoint: str | None, protocol: str) -> None:
        defaults = Resource.create({"service.name": SERVICE, "service.version": version()})
        resource = defaults.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(endpoint, protocol)))
        self._tracer = self._provider.get_tracer("voxcpm2_talker", version())
        # The SDK's shutdown waits 30 s for a dead collector, and no thread can start at exit.
        self._is_closing = threading.Event()
        self._closer = threading.Thread(target=self._shut_down, name="voxcpm2-traces", daemon=True)
        self._closer.start()
        atexit.register(self.close)

    def start(self, route: str, method: str | None, headers: Mapping[str, str]) -> Span:
        parent = TraceContextTextMapPropagator().extract(headers, Context())
        name = f"{method} {route}" if method else route
        attributes = {"http.request.method": method, "http.route": route} if method else {}
        span = self._tracer.start_span(name, parent, trace.SpanKind.SERVER, attributes)
        return _OtlpSpan(self._tracer, span)

    def close(self, seconds: float = CLOSING_SECONDS) -> None:
        atexit.unregister(self.close)
        self._is_closing.set()
        self._closer.join(seconds)

    def _shut_down(self) -> None:
        self._is_closing.wait()
        self._provider.shutdown()


class _OtlpSpan(Span):
    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer = tracer
        self._span = span

    def child(self, name: str, **attributes: Attribute) -> Span:
        parent = trace.set_span_in_context(self._span, Context())
        child = _OtlpSpan(self._tracer, self._tracer.start_span(name, parent))
        child.set(**attributes)
        return child

    def set(self, **attributes: Attribute) -> None:
        for name, value in attributes.items():
            self._span.set_attribute(STANDARD_NAMES.get(name, PREFIX + name), value)

    def mark(self, event: str) -> None:
        self._span.add_event(event)

    def end(self, outcome: str | None = "done", error: BaseException | None = None) -> None:
        if outcome:
            self.set(outcome=outcome)
        if error:
            self._span.set_attribute("error.type", type(error).__name__)
        if outcome == "failed":
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()


def _exporter(endpoint: str | None, protocol: str) -> SpanExporter:
    """Returns an exporter, which reads the standard variables for all that it is not given."""
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        # vLLM's flag means plain text, as in `grpc://host:4317`, unless it says otherwise.
        is_plain = not endpoint.startswith("https:") if endpoint else None
        return grpc.OTLPSpanExporter(endpoint, insecure=is_plain)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter(endpoint)
