"""A checked flow: its spec, the hash that names this version, and the steps that it calls."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from callsheet.flow.compiler import compile_spec
from callsheet.flow.nodes import FlowBlock
from callsheet.flow.rules import AbsentRules, Rules
from callsheet.flow.steps import Step
from callsheet.flow.untyped_specs import with_undeclared_operands
from callsheet.flow.values import JsonObject, digest, encode

_NOTHING: Mapping[str, Any] = MappingProxyType({})
VALIDATED = "validated"  # stored beside a spec's own keys since schema 2, and no part of its hash


class Definition:
    def __init__(self, spec: JsonObject, steps: Mapping[str, Step[..., Any]], rules: Rules | None = None) -> None:
        self.name: str = spec["flow"]
        self.spec = spec
        self.hash = digest(encode(spec, f"flow '{self.name}'"))
        self.steps = dict(steps)
        self.rules = rules or Rules(self.steps)

    @cached_property
    def root(self) -> FlowBlock:
        return compile_spec(self.spec, self.rules.validated_sub_flows)

    @property
    def stored(self) -> JsonObject:
        """The spec, and what a process without the flow's code must know of that code."""
        return self.spec | {VALIDATED: self.rules.summary(self.name)}

    def __repr__(self) -> str:
        return f"<flow {self.name} {self.hash[:8]}>"


class StoredDefinition(Definition):
    """A flow that is read from the database, and not checked again."""

    def __init__(self, stored: JsonObject, steps: Mapping[str, Step[..., Any]] = _NOTHING) -> None:
        super().__init__({key: part for key, part in stored.items() if key != VALIDATED}, steps)
        self._stored = stored

    @cached_property
    def root(self) -> FlowBlock:
        if VALIDATED not in self._stored:
            return compile_spec(with_undeclared_operands(self.spec))
        return compile_spec(self.spec, self._stored[VALIDATED].get("sub_flows", ()))

    @property
    def stored(self) -> JsonObject:
        return self._stored

    def absent_rules(self) -> Rules:
        return AbsentRules(self.name, self._stored.get(VALIDATED, {}))
