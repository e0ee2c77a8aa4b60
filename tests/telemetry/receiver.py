"""An OTLP/HTTP receiver on loopback."""

from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.scripted_server import Reply, ScriptedServer


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    started: int
    ended: int
    attributes: dict
    failed: bool


class Receiver(ScriptedServer):
    def __init__(self):
        super().__init__(default=Reply(b""))

    def received(self):
        return [
            Span(
                *(span.name, span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                *(span.start_time_unix_nano, span.end_time_unix_nano),
                {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes},
                span.status.code == span.status.STATUS_CODE_ERROR,
            )
            for request in self.requests
            for resource in ExportTraceServiceRequest.FromString(request.body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def spans(self):
        """By id. A span that came twice must be the same both times."""
        found = {}
        for span in self.received():
            assert found.setdefault(span.id, span) == span
        return found

    def named(self, name):
        return sorted((span for span in self.spans().values() if span.name == name), key=lambda span: span.started)

    def lineages(self, caller=""):
        """Each span's name below those of its ancestors. It fails unless they are one tree, under `caller`."""
        spans = self.spans()
        assert len({span.trace for span in spans.values()}) == 1
        assert [span.parent for span in spans.values() if span.parent not in spans] == [caller]

        def lineage(span):
            return f"{lineage(spans[span.parent])} > {span.name}" if span.parent in spans else span.name

        return sorted(map(lineage, spans.values()))

    def saw(self, text):
        return any(text.encode() in request.body for request in self.requests)
