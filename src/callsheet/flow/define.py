"""From a document to a checked flow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any

from callsheet.errors import Refused
from callsheet.flow.checker import Catalog, check
from callsheet.flow.checker.sizes import check_sizes
from callsheet.flow.decimals import holds, is_number, mentions_decimal
from callsheet.flow.definition import Definition
from callsheet.flow.faults import FlowError, Source
from callsheet.flow.number_literals import Literals
from callsheet.flow.rules import Rules
from callsheet.flow.steps import Step
from callsheet.flow.types import TypeSpellingError, models_named, parse_type, schema_of
from callsheet.flow.values import Json, JsonObject

_NOTHING: Mapping[str, Any] = MappingProxyType({})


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
