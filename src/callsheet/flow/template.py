"""A JSON tree whose strings may hold `${...}`, compiled once and evaluated many times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import quote

from callsheet.flow.contract import Contract
from callsheet.flow.expression_compiler import compile_expression
from callsheet.flow.expression_operators import Frame, Run, as_text, kind
from callsheet.flow.expression_quantities import Shape, is_declared
from callsheet.flow.expression_syntax import ADVICE, UNNAMED, Expression, ExpressionError, Typed, is_unset, split
from callsheet.flow.unset import marked
from callsheet.flow.values import MAX_DEPTH, Json, Violation

__all__ = ["SPREAD", "ExpressionError", "Template"]

SPREAD = ...
"""A key whose value's fields join the mapping, under its other keys. Only the compiler can write it."""

_FREE_VALUES = 16  # measuring a value is slow, and so few cannot add up to much more than the largest one
_FREE_LENGTH = 1024


@dataclass(slots=True)
class _Found:
    """What compiling has met so far. `values` counts the strings that are one whole expression."""

    names: set[str] = field(default_factory=set)
    values: int = 0
    quantities: list[Shape] = field(default_factory=list)


class Template:
    """With `url_path`, values put into the text, or into the `path` key of a mapping, are percent-encoded."""

    __slots__ = ("_run", "names", "quantities", "source")

    def __init__(self, value: Json, *, url_path: bool = False) -> None:
        found = _Found()
        self.source = value
        self._run = _compile(value, found, url_path, 0)
        self.names = frozenset(found.names)
        self.quantities = tuple(found.quantities)  # with other shapes, the same source computes something else

    def evaluate(self, lookup: Callable[[str], Json]) -> Json:
        """The result may share parts with what `lookup` gave, so treat it as read-only."""
        return self._run(Frame(lookup))

    def __repr__(self) -> str:
        return f"Template({self.source!r})"


def _compile(value: Json, found: _Found, url_path: bool, depth: int) -> Run:
    if depth > MAX_DEPTH:
        raise ExpressionError(f"the value is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, str) and "${" in value:
        return _compile_text(value, found, url_path)
    if isinstance(value, list):
        items = [_compile(item, found, False, depth + 1) for item in value]
        return lambda frame: [item(frame) for item in items]
    if not isinstance(value, dict):
        return lambda frame: value
    if SPREAD in value:
        spread = _compile(value[SPREAD], found, False, depth)
        rest = _compile({key: item for key, item in value.items() if key is not SPREAD}, found, False, depth)
        return lambda frame: spread(frame) | rest(frame)
    fields = [(key, _compile(item, found, url_path and key == "path", depth + 1)) for key, item in value.items()]

    def build(frame: Frame) -> Json:
        built = {}
        for key, run in fields:  # a comprehension costs one more call on Python 3.11, and this is the hot path
            built[key] = run(frame)
        return built

    if defaulted := [key for key, item in value.items() if _is_unset(item)]:
        return lambda frame: marked(build(frame), defaulted)
    return build


def _is_unset(value: Json) -> bool:
    parts = split(value) if isinstance(value, str) and "unset" in value else []
    return len(parts) == 1 and isinstance(parts[0], Expression) and is_unset(parts[0].tree)


def _compile_expression(expression: Expression, text: str, found: _Found) -> Run:
    operands = text.operands.get(expression.text, {}) if isinstance(text, Typed) else {}
    found.quantities += (shape for place, shape in operands.items() if place != UNNAMED and is_declared(shape))
    run = compile_expression(expression, found.names, operands)
    if UNNAMED in operands:
        return _unnamed(run, expression, Contract(operands[UNNAMED]["type"]), operands[UNNAMED]["taken"])
    return _advised(run, operands[ADVICE]) if ADVICE in operands else run


def _advised(run: Run, advice: str) -> Run:
    def advised(frame: Frame) -> Json:
        try:
            return run(frame)
        except ExpressionError as error:
            raise ExpressionError(f"{str(error).rstrip('.')}. {advice}") from None

    return advised


def _unnamed(run: Run, expression: Expression, contract: Contract, taken: list[str]) -> Run:
    def unnamed(frame: Frame) -> Json:
        try:
            return contract.without_class_names(run(frame), taken)
        except Violation as violation:
            raise ExpressionError(expression.explain(violation)) from None

    return unnamed


def _compile_text(text: str, found: _Found, url_path: bool) -> Run:
    parts = split(text)
    if len(parts) == 1 and isinstance(parts[0], Expression) and not url_path:
        found.values += 1
        run = _compile_expression(parts[0], text, found)
        return run if found.values <= _FREE_VALUES else lambda frame: frame.spend_size(run(frame))
    pieces = [part if isinstance(part, str) else _compile_piece(part, text, found, url_path) for part in parts]

    def interpolate(frame: Frame) -> str:
        texts = [piece if isinstance(piece, str) else piece(frame) for piece in pieces]
        if url_path:
            _check_segments(parts, texts)
        return "".join(texts)

    return interpolate


def _compile_piece(expression: Expression, whole: str, found: _Found, url_path: bool) -> Run:
    run = _compile_expression(expression, whole, found)

    def piece(frame: Frame) -> str:
        value = run(frame)
        if url_path and not isinstance(value, str | int | float):
            raise ExpressionError(expression.explain(f"a URL path takes text or a number, not {kind(value)}"))
        try:
            text = as_text(value)
            if len(text) > _FREE_LENGTH:
                frame.spend_length(text)
            return quote(text, safe="") if url_path else text
        except ValueError as error:
            raise ExpressionError(expression.explain(error)) from None

    return piece


def _check_segments(parts: list[str | Expression], texts: list[str]) -> None:
    """Refuses the segments that encoding cannot protect: clients and servers collapse them into another path."""
    for position, part in enumerate(parts):
        before = "".join(texts[:position])
        if isinstance(part, Expression) and "?" not in before:
            rest = "".join(texts[position:]).partition("?")[0].partition("#")[0]
            segment = before.rpartition("/")[2] + rest.partition("/")[0]
            if segment in ("", ".", ".."):
                raise ExpressionError(part.explain(f"the path segment '{segment}' would call a different endpoint"))
