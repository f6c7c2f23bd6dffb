"""Traces. One starts with a user's call, and takes in the calls and reconcile passes that follow from it."""

from collections.abc import Iterator
from contextlib import contextmanager

from moorage.wire.channels import TRACE, TRACE_HEADER

EXPORT_TIMEOUT = 2


class Tracing:
    def __init__(self, service: str, collector: str) -> None:
        self._provider = None
        if collector:  # OpenTelemetry is loaded only then
            from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor

            self._provider = TracerProvider(resource=Resource.create({"service.name": f"moorage-{service}"}))
            self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(collector, timeout=EXPORT_TIMEOUT)))
            self._tracer = self._provider.get_tracer("moorage")

    @contextmanager
    def span(self, name: str, parent: str, *, is_call: bool = False, may_start: bool = False) -> Iterator[None]:
        """`parent` is a W3C `traceparent`."""
        if not self._provider:
            yield
            return
        if not (parent or may_start):
            with _as_current(""):
                yield
            return
        from opentelemetry.context import Context
        from opentelemetry.trace import SpanKind
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        headers, w3c = {TRACE_HEADER: parent}, TraceContextTextMapPropagator()
        kind, attributes = (SpanKind.SERVER, {"rpc.system": "grpc"}) if is_call else (SpanKind.INTERNAL, {})
        # An error's text may quote what a user sent, so only its type leaves the server.
        with self._tracer.start_as_current_span(
            name,
            w3c.extract(headers, Context()),
            kind,
            attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            w3c.inject(headers)
            try:
                with _as_current(headers[TRACE_HEADER]):
                    yield
            except Exception as error:
                from opentelemetry.trace import StatusCode

                span.set_status(StatusCode.ERROR, type(error).__name__)
                raise

    def close(self) -> None:
        if self._provider:
            self._provider.shutdown()


@contextmanager
def _as_current(trace: str) -> Iterator[None]:
    earlier = TRACE.set(trace)
    try:
        yield
    finally:
        TRACE.reset(earlier)
