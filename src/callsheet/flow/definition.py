"""A checked flow: its spec, the hash that names this version, and the steps that it calls."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import Any

from callsheet.errors import Refused
from callsheet.flow.checker import Catalog, check
from callsheet.flow.compiler import compile_spec
from callsheet.flow.faults import Source
from callsheet.flow.nodes import FlowBlock
from callsheet.flow.steps import Step
from callsheet.flow.values import JsonObject, digest, encode

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Definition:
    def __init__(self, spec: JsonObject, steps: Mapping[str, Step[..., Any]]) -> None:
        self.name: str = spec["flow"]
        self.spec = spec
        self.hash = digest(encode(spec, f"flow '{self.name}'"))
        self.steps = dict(steps)

    @cached_property
    def root(self) -> FlowBlock:
        return compile_spec(self.spec)

    def __repr__(self) -> str:
        return f"<flow {self.name} {self.hash[:8]}>"


def define(
    document: JsonObject,
    *,
    steps: Mapping[str, Step[..., Any]],
    models: Mapping[str, Any] = _NOTHING,
    flows: Mapping[str, Definition] = _NOTHING,
    source: Source | None = None,
) -> Definition:
    """Checks a document shaped like a flow file. Raises FlowError with every fault in it."""
    catalog = Catalog(steps, models, flows, source or Source())
    spec = check(document, catalog)
    # Steps that this version does not call are kept too, for the runs of older versions.
    spare = {}
    for step in steps.values():
        with suppress(Refused):
            spare[step.spec.name] = step
    return Definition(spec, spare | catalog.used_steps)
