"""Traces a flow function and has the result checked."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from callsheet.flow.assignable import mismatch
from callsheet.flow.builder.line_order import order_writes
from callsheet.flow.builder.look_alikes import as_member
from callsheet.flow.builder.misuse import Misuse, Place
from callsheet.flow.builder.reach import refusing_advances
from callsheet.flow.builder.scopes import Name, Written
from callsheet.flow.builder.trace import Trace, places
from callsheet.flow.builder.traced import Traced
from callsheet.flow.builder.watch import Watch
from callsheet.flow.builder.written_types import written_schema
from callsheet.flow.checker import Catalog
from callsheet.flow.component import tracer
from callsheet.flow.define import define
from callsheet.flow.definition import Definition
from callsheet.flow.faults import Fault, FlowError, Source, Where
from callsheet.flow.signatures import BadDefinition, Signature
from callsheet.flow.values import Json, JsonObject


class _PythonSource(Source):
    """A flow's nodes may be made in several files."""

    def __init__(self, document: Written) -> None:
        self._places = dict(places(document))
        super().__init__()

    def report(self, where: Where, message: str) -> None:
        place = next(filter(None, (self._places.get(where[:length]) for length in range(len(where), -1, -1))))
        self.file, self.line_of = place.file, lambda _: place.line
        super().report(where, message)


def build(name: str, signature: Signature, trace: Trace, budget: Mapping[str, float] | None = None) -> Definition:
    fn = signature.fn
    if inspect.iscoroutinefunction(fn) or inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise BadDefinition(f"Flow '{name}' must be a plain `def`. It is traced once, and calls steps without `await`.")
    code = inspect.unwrap(fn).__code__
    place = Place(code.co_filename, code.co_firstlineno)
    keys: JsonObject = {"flow": name, **trace.settings(budget=budget)}
    if description := inspect.getdoc(fn):
        keys["description"] = description
    if signature.plain.parameters:
        keys["input"] = written_schema(signature.input_schema(of_flow=True))
    inputs = {
        key: Traced((Name("input", trace.root), f".{key}"), hint=signature.hints[key])
        for key in signature.plain.parameters
    }
    with refusing_advances(fn, place):
        output = _run(lambda: fn(**inputs), signature.hints["return"], trace, Watch(place, fn.__module__ or ""))
    document = Written(keys | {"shared": trace.shared, "nodes": trace.root.nodes, "output": output}, place)
    source = _PythonSource(document)
    order_writes(document, Catalog(trace.steps, {}, trace.flows, source))
    definition = define(document, steps=trace.steps, flows=trace.flows, source=source, results=trace.results)
    if problem := mismatch(definition.spec["returns"], signature.output_schema("validation")):
        raise FlowError([Fault(*place, f"output: this does not fit the flow's return annotation: {problem}")])
    return definition


def _run(body: Callable[[], Any], returns: Any, trace: Trace, watch: Watch) -> Json:
    token = tracer.set(trace)
    try:
        output = watch.run(body)
    finally:
        tracer.reset(token)
    try:
        return trace.write(as_member(output, returns), typed=True)
    except Misuse as refusal:
        raise Misuse(refusal.message, watch.last_return) from None
