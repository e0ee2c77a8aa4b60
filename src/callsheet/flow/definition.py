"""A checked flow: its spec, the hash that names this version, and the steps that it calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import Any

from callsheet.errors import Refused
from callsheet.flow.checker import Catalog, check
from callsheet.flow.checker.sizes import check_sizes
from callsheet.flow.compiler import compile_spec
from callsheet.flow.decimals import holds, is_number, mentions_decimal
from callsheet.flow.faults import FlowError, Source
from callsheet.flow.nodes import FlowBlock
from callsheet.flow.number_literals import Literals
from callsheet.flow.rules import AbsentRules, Rules
from callsheet.flow.steps import Step
from callsheet.flow.types import TypeSpellingError, models_named, parse_type, schema_of
from callsheet.flow.untyped_specs import with_undeclared_operands
from callsheet.flow.values import Json, JsonObject, digest, encode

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


def define(
    document: JsonObject,
    *,
    steps: Mapping[str, Step[..., Any]],
    models: Mapping[str, Any] = _NOTHING,
    flows: Mapping[str, Definition] = _NOTHING,
    source: Source | None = None,
    results: Iterable[Any] = (),
) -> Definition:
    """Checks a document shaped like a flow file. Raises FlowError with every fault in it.

    `results` are the Python types behind those of its `returns` that are written as schemas.
    """
    catalog = Catalog(steps, models, flows, source or Source())
    literals = Literals(steps, flows)
    spec = check(literals.settled(document) if holds(document, is_number) else document, catalog)
    if literals.rounded and mentions_decimal(spec):  # any of them may end up in one
        for where, number in literals.rounded.items():
            fix = f"For a Decimal, put it in quotes. For a float, write {number!r}."
            catalog.source.report(where, f"{number.text:.60} has more digits than a float holds. {fix}")
        raise FlowError(catalog.source.faults)
    # Steps that this version does not call are kept too, for the runs of older versions.
    spare = {}
    for step in steps.values():
        with suppress(Refused):
            spare[step.spec.name] = step
    known = spare | catalog.used_steps
    _check_former_names(known, catalog.source)
    declared, results = list(_declared_results(document)) if models else [], list(results)
    rules = Rules(
        known,
        input_models=models_named(document.get("input"), models),
        models=models_named(document, models),
        results=[*results, *models_named(declared, models)],
        inline=_inline_schemas([each for each in declared if not models_named(each, models)], results),
        flows=catalog.used_rules,
    )
    definition = Definition(spec, known, rules)
    check_sizes(definition.root, catalog.source)
    return definition


def _inline_schemas(written: list[Json], hints: list[Any]) -> Iterator[JsonObject]:
    for each in written:
        with suppress(TypeSpellingError):  # a key of this name in some data
            yield parse_type(each, {})
    if hints:
        from callsheet.flow.codec import classes_in

        yield from (schema_of(hint) for hint in hints if not classes_in(hint))


def _declared_results(written: Json) -> Iterator[Json]:
    if isinstance(written, dict | list):
        for key, part in written.items() if isinstance(written, dict) else enumerate(written):
            yield from [part] if key in ("returns", "takes") else _declared_results(part)


def _check_former_names(steps: Mapping[str, Step[..., Any]], source: Source) -> None:
    owners = {step.name: step.name for step in steps.values()}
    for step in steps.values():
        for name in step.formerly:
            if (other := owners.setdefault(name, step.name)) != step.name:
                cause = f"steps '{other}' and '{step.name}' both go by the name '{name}'"
                source.report((), f"{cause}, so each would take the other's runs and keys. Leave it to one of them.")
    if source.faults:
        raise FlowError(source.faults)
