"""What a condition proves about the names that it reads."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Mapping

from callsheet.flow.schema_parts import (
    KNOWN,
    NULL,
    field_of,
    item_of,
    kind_of,
    known_values,
    list_of,
    options,
    union,
    without_null,
)
from callsheet.flow.values import Json, JsonObject

Scope = Mapping[str, JsonObject]
Facts = dict[str, JsonObject]
Filter = Callable[[JsonObject], JsonObject | None]  # what is left of one option of a type, if anything


def extended(scope: Scope, facts: Facts) -> Scope:
    return ChainMap(facts, scope) if facts else scope  # type: ignore[arg-type]  # never written to


def assuming(condition: ast.expr, scope: Scope, holds: bool) -> Scope:
    return extended(scope, _facts(condition, scope, holds))


def not_null_key(node: ast.expr) -> str:
    """The scope key that marks a value such as `rows[i]`, which has no type of its own to narrow, as not null."""
    return f"<not null> {ast.dump(node)}"


def _facts(node: ast.expr, scope: Scope, holds: bool) -> Facts:
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return _facts(operand, scope, not holds)
        case ast.Call(ast.Name("bool"), [operand]):
            return _facts(operand, scope, holds)
        case ast.BoolOp(op, operands):
            every = isinstance(op, ast.And) == holds
            return _all_of(operands, scope, holds) if every else _one_of(operands, scope, holds)
        case ast.Compare(left, [op], [right]):
            return _comparison(left, op, right, scope, holds)
        case ast.Call(ast.Name("all"), [ast.GeneratorExp(test, [loop]) | ast.ListComp(test, [loop])]) if holds:
            if isinstance(loop.target, ast.Name) and not loop.ifs:
                name = loop.target.id
                return _refine(loop.iter, scope, _items(lambda item: assuming(test, {name: item}, True)[name]))
    return _refine(node, scope, _keeping(lambda value: bool(value) == holds))


def _all_of(operands: list[ast.expr], scope: Scope, holds: bool) -> Facts:
    facts: Facts = {}
    for operand in operands:
        facts |= _facts(operand, extended(scope, facts), holds)
    return facts


def _one_of(operands: list[ast.expr], scope: Scope, holds: bool) -> Facts:
    cases = [_facts(operand, scope, holds) for operand in operands]
    return {name: union(case[name] for case in cases) for name in cases[0] if all(name in case for case in cases)}


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr, scope: Scope, holds: bool) -> Facts:
    positive = holds == isinstance(op, ast.Is | ast.Eq | ast.In)
    match left, op, right:
        case (subject, ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq(), ast.Constant(value)) | (
            ast.Constant(value),
            ast.Eq() | ast.NotEq(),
            subject,
        ):
            values = [value]
        case subject, ast.In() | ast.NotIn(), ast.List(items) | ast.Tuple(items):
            values = [item.value for item in items if isinstance(item, ast.Constant)]
            if positive and len(values) < len(items):
                return {}
        case ast.Constant(None), ast.In() | ast.NotIn(), _ if not positive:
            return _refine(right, scope, _items(without_null))
        case _:
            return {}
    return _refine(subject, scope, _keeping(lambda value: (value in values) == positive, values if positive else None))


def _keeping(possible: Callable[[Json], bool], among: list[Json] | None = None) -> Filter:
    def keep(option: JsonObject) -> JsonObject | None:
        values = known_values(option)
        if values is None:
            return None if among == [None] and kind_of(option) else option
        kept = [value for value in values if possible(value)]
        return option if kept == values else {**option, KNOWN: kept} if kept else None

    return keep


def _items(narrowed: Callable[[JsonObject], JsonObject]) -> Filter:
    return lambda option: list_of(narrowed(item_of(option))) if kind_of(option) == "list" else option


def _refine(node: ast.expr, scope: Scope, keep: Filter) -> Facts:
    match node:
        case ast.Name(name):
            return {name: _filtered(scope[name], keep) or {}} if name in scope else {}
        case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str(key))):
            facts = _refine(owner, scope, _field(key, keep))
        case ast.Call(ast.Name("get"), [owner, ast.Constant(str(key))]) if keep(NULL) is None:
            facts = _refine(owner, scope, _field(key, keep))
        case _:
            facts = {}
    return {**facts, not_null_key(node): {}} if keep(NULL) is None else facts


def _filtered(schema: JsonObject, keep: Filter) -> JsonObject | None:
    kept = [left for option in options(schema) if (left := keep(option)) is not None]
    return union(kept) if kept else None


def _field(key: str, keep: Filter) -> Filter:
    def keep_owner(option: JsonObject) -> JsonObject | None:
        if kind_of(option) == "null":
            return None
        if kind_of(option) != "dict" or key not in option.get("properties", ()):
            return option
        field = _filtered(field_of(option, key) or {}, keep)
        return None if field is None else {**option, "properties": {**option["properties"], key: field}}

    return keep_owner
