"""Sends spans over OTLP/HTTP. The only module that needs the OpenTelemetry SDK."""

from __future__ import annotations

import logging
import os
from contextvars import ContextVar

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from callsheet.config import Config
from callsheet.core.commands import Command
from callsheet.runtime.telemetry.observer import Commit
from callsheet.runtime.telemetry.spans import SpanWriter

log = logging.getLogger("callsheet")

MOST_WAITING = 100_000  # spans: the SDK's 2,048 would drop most of a large map
BATCH = 512
DELAY_MS = 200  # short, since a crash loses what is waiting
TIMEOUT = 3.0  # for each batch, so that a receiver that is down does not hold up an exit for long
MOST_INPUTS = 10_000

_SCOPE = InstrumentationScope("callsheet")
_destination: ContextVar[SpanProcessor] = ContextVar("callsheet.spans")


class _StepSpans(SpanProcessor):
    """The global provider can be set only once, so each span goes to the engine whose step made it."""

    def on_end(self, span: ReadableSpan) -> None:
        if (destination := _destination.get(None)) is not None:
            destination.on_end(span)


class Tracing:
    def __init__(self, config: Config) -> None:
        settings = config.telemetry
        self._writer = SpanWriter(config)
        self._wants_content = settings.content
        resource = Resource.create({"service.name": settings.service.get()} if settings.service else {})
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "callsheet"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        base = settings.endpoint.url().rstrip("/").removesuffix("/v1/traces") if settings.endpoint else None
        exporter = OTLPSpanExporter(
            endpoint=base and f"{base}/v1/traces",
            headers={name: value.get() for name, value in settings.headers.items()} or None,
            timeout=None if _is_set("OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT") else TIMEOUT,
        )
        most_waiting = _batching("MAX_QUEUE_SIZE", MOST_WAITING)
        self._batches = BatchSpanProcessor(
            exporter,
            max_queue_size=most_waiting,
            max_export_batch_size=min(_batching("MAX_EXPORT_BATCH_SIZE", BATCH), most_waiting),
            schedule_delay_millis=_batching("SCHEDULE_DELAY", DELAY_MS, least=0),
            export_timeout_millis=TIMEOUT * 1000,  # the SDK never uses it, but refuses a 0 in its variable
        )

    def collect_step_spans(self) -> None:
        """Unless the application has a provider of its own, which then exports them."""
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            self._provider.add_span_processor(_StepSpans())
            trace.set_tracer_provider(self._provider)

    def enter(self, command: Command) -> None:
        """Makes the attempt's span current. Each attempt has its own context, so there is nothing to undo."""
        id, sampled = command.span_id, self._is_sampled(command.trace_id, command.run_span, command.trace_flags)
        command.trace_flags = int(sampled)  # so that no service is given a parent that is never sent
        context.attach(trace.set_span_in_context(trace.NonRecordingSpan(_context(command.trace_id, id, sampled))))
        _destination.set(self._batches)
        if self._wants_content and sampled and len(self._writer.inputs) < MOST_INPUTS:
            self._writer.inputs[id] = command.inputs

    def export(self, commit: Commit) -> None:
        trace_id = commit.head.trace_id
        if not self._is_sampled(trace_id, commit.head.span_id, commit.head.trace_flags):
            return
        for span in self._writer.spans(commit):
            status = trace.Status(trace.StatusCode.ERROR if span.error else trace.StatusCode.UNSET, span.error)
            self._batches.on_end(
                ReadableSpan(  # not through a tracer, which would choose the ids
                    span.name,
                    _context(trace_id, span.id, True),
                    _context(trace_id, span.parent, True) if span.parent else None,
                    self._provider.resource,
                    {name: value for name, value in span.attributes.items() if value is not None},
                    kind=trace.SpanKind.CLIENT if span.is_client else trace.SpanKind.INTERNAL,
                    status=status,
                    start_time=int(span.started * 1e9),
                    end_time=int(max(span.started, span.ended) * 1e9),
                    instrumentation_scope=_SCOPE,
                )
            )

    def close(self) -> None:
        self._batches.shutdown()  # type: ignore[no-untyped-call]

    def _is_sampled(self, trace_id: str, run_span: str, flags: int | None) -> bool:
        """By what is stored with the run alone, so that every process decides alike."""
        parent = context.Context()
        if flags is not None:  # a sampler reads only its flags, so the run's span can stand for the caller's
            caller = trace.SpanContext(int(trace_id, 16), int(run_span, 16), True, trace.TraceFlags(flags))
            parent = trace.set_span_in_context(trace.NonRecordingSpan(caller), parent)
        return self._provider.sampler.should_sample(parent, int(trace_id, 16), "").decision.is_sampled()  # type: ignore[no-any-return,no-untyped-call]


def _context(trace_id: str, span_id: str, sampled: bool) -> trace.SpanContext:
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), False, trace.TraceFlags(int(sampled)))


def _batching(name: str, default: int, *, least: int = 1) -> int:
    """OpenTelemetry asks that a wrong value be reported and ignored, where the SDK raises."""
    written = os.environ.get(f"OTEL_BSP_{name}", "").strip()
    if written.isdecimal() and int(written) >= least:
        return int(written)
    if written:
        log.warning("OTEL_BSP_%s is ignored. Set it to a whole number, %d or more.", name, least)
    return default


def _is_set(*variables: str) -> bool:
    return any(map(os.environ.get, variables))
