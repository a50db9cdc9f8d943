"""An OTLP collector on loopback, over gRPC or HTTP, that keeps the spans it is sent."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace as Bag

from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages

TRACE = "0af7651916cd43dd8448eb211c80319c"
PARENT = "b7ad6b7169203331"
TRACEPARENT = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
QUICKLY = {"OTEL_BSP_SCHEDULE_DELAY": "50", "OTEL_EXPORTER_OTLP_TIMEOUT": "120"}
QUICKLY |= {"no_proxy": "127.0.0.1"}
OVER_HTTP = {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}


class Collector:
    def __init__(self):
        self.spans = []
        self.raw = b""
        self.endpoint = None

    def Export(self, request, context=None):
        self.raw += request.SerializeToString()
        self.spans += [
            _plain(span, group.resource)
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        return messages.ExportTraceServiceResponse()

    def named(self, name):
        return sorted((span for span in self.spans if span.name == name), key=lambda s: s.start)

    def below(self, parent):
        return sorted((s for s in self.spans if s.parent == parent.id), key=lambda s: s.start)


def _plain(span, resource):
    return Bag(
        name=span.name,
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        start=span.start_time_unix_nano,
        is_server=span.kind == span.SPAN_KIND_SERVER,
        is_error=span.status.code == span.status.STATUS_CODE_ERROR,
        events=[event.name for event in span.events],
        attributes=_values(span.attributes),
        resource=_values(resource.attributes),
    )


def _values(attributes):
    return {
        each.key.removeprefix("voxcpm2."): getattr(each.value, each.value.WhichOneof("value"))
        for each in attributes
    }


@contextmanager
def collecting_grpc():
    """Needs a process of its own, since other tests fork and gRPC may not survive that."""
    import grpc
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

    collector = Collector()
    server = grpc.server(ThreadPoolExecutor(1))
    service.add_TraceServiceServicer_to_server(collector, server)
    collector.endpoint = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield collector
    finally:
        server.stop(None).wait()


@contextmanager
def collecting_http():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            collector.headers = self.headers
            if self.path == "/v1/traces":
                collector.Export(messages.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        collector.endpoint = f"http://127.0.0.1:{server.server_port}/v1/traces"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield collector
        finally:
            server.shutdown()
