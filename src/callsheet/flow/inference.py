"""The type of a template, and every fault in it that can be found before it runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from callsheet.flow.expression_grammar import check_grammar
from callsheet.flow.expression_narrowing import assuming
from callsheet.flow.expression_syntax import Expression, ExpressionError, split
from callsheet.flow.expression_typing import Typing
from callsheet.flow.faults import MAX_FAULTS
from callsheet.flow.schema_parts import STR, constant, record, sequence
from callsheet.flow.values import MAX_DEPTH, Json, JsonObject

Where = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Problem:
    where: Where
    message: str


def infer(value: Json, scope: Mapping[str, JsonObject]) -> tuple[JsonObject, list[Problem]]:
    """`scope` gives the type of each name. Bad syntax is a problem like any other, and is not raised."""
    problems: list[Problem] = []
    return _infer(value, scope, (), problems), list(dict.fromkeys(problems))


def narrow(condition: Json, scope: Mapping[str, JsonObject], holds: bool) -> Mapping[str, JsonObject]:
    """`scope` as it is once `condition` is known to be true, or to be false."""
    try:
        parts = _parts(condition) if isinstance(condition, str) else []
    except ExpressionError:
        return scope
    return assuming(parts[0].tree, scope, holds) if len(parts) == 1 and isinstance(parts[0], Expression) else scope


def _parts(text: str) -> list[str | Expression]:
    parts = split(text)
    for part in parts:
        if isinstance(part, Expression):
            check_grammar(part)
    return parts


def _infer(value: Json, scope: Mapping[str, JsonObject], where: Where, problems: list[Problem]) -> JsonObject:
    if len(where) > MAX_DEPTH:
        problems.append(Problem(where, f"the value is nested more than {MAX_DEPTH} levels deep"))
        return {}
    if isinstance(value, dict):
        return record({key: _infer(item, scope, (*where, key), problems) for key, item in value.items()})
    if isinstance(value, list):
        return sequence([_infer(item, scope, (*where, index), problems) for index, item in enumerate(value)])
    if not isinstance(value, str) or "${" not in value:
        return constant(value)
    try:
        parts = _parts(value)
    except ExpressionError as error:
        problems.append(Problem(where, str(error)))
        return {}
    schema = STR
    for part in parts:
        if isinstance(part, Expression) and len(problems) <= MAX_FAULTS:
            typing = Typing()
            schema = typing.of(part.tree, scope)
            problems.extend(Problem(where, part.explain(problem)) for problem in typing.problems)
    return schema if len(parts) == 1 else STR
