"""What operators do to JSON values, and the bound on the work of one evaluation."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from callsheet.errors import did_you_mean
from callsheet.flow.expression_quantities import QUANTITIES
from callsheet.flow.expression_syntax import ExpressionError, shorten, spell
from callsheet.flow.unset import Defaulted
from callsheet.flow.values import MAX_DIGITS, Json

MAX_STEPS = 10_000_000
BYTES_PER_STEP = 16

_TOO_BIG = 10**MAX_DIGITS
_KINDS = {type(None): "null", bool: "bool", int: "int", float: "float", str: "str", list: "list", dict: "dict"}
_KINDS[Defaulted] = "dict"


class Frame:
    """One evaluation: where names come from, its loop variables, and the work it has left."""

    __slots__ = ("bound", "lookup", "steps")

    def __init__(self, lookup: Callable[[str], Json]) -> None:
        self.lookup = lookup
        self.bound: dict[int | str, Json] = {}
        self.steps = MAX_STEPS

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise ExpressionError(f"it needs more than {MAX_STEPS:,} operations, the limit. Do this work in a step")

    def spend_length(self, value: Json) -> None:
        """Pays for one quick pass over the top level of `value`."""
        if isinstance(value, str | list | dict):
            self.spend(len(value) // (BYTES_PER_STEP if isinstance(value, str) else 2))

    def spend_size(self, value: Json, times: int = 1) -> Json:
        """Pays for all of `value`. Repeating a reference costs nothing now, but is paid for when it is stored."""
        if isinstance(value, str):
            self.spend(len(value) * times // BYTES_PER_STEP)
        elif isinstance(value, list | dict | int):
            self.spend(len(to_json(value)) * times // BYTES_PER_STEP)
        return value

    def spend_comparison(self, sign: str, left: Json, right: str | list[Json] | dict[str, Json]) -> None:
        searched = sign.endswith("in")
        if searched and not isinstance(right, dict):
            self.spend(len(right) // BYTES_PER_STEP)
        if type(left) is type(right) or isinstance(left, list | dict):
            self.spend_size(left)


Run = Callable[[Frame], Json]


def kind(value: Json) -> str:
    return _KINDS.get(type(value), type(value).__name__)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def storable(number: Json) -> Json:
    if isinstance(number, complex):
        raise ExpressionError("the result is not a real number")
    if isinstance(number, float) and not math.isfinite(number):
        raise ExpressionError(f"the result is {number}, which JSON cannot hold")
    if isinstance(number, int) and not -_TOO_BIG < number < _TOO_BIG:
        raise ExpressionError(f"the result has more than {MAX_DIGITS} digits")
    return number


def _no_such_item(owner: str, value: Json, key: Json) -> ExpressionError:
    """Why `value[key]` failed. `owner` is how the expression spells `value`."""
    shown = shorten(repr(key)) if isinstance(key, str | int) else f"of type {kind(key)}"
    if value is None:
        cause = f"is null, so it has no field or item {shown}. Guard it: `... if {owner} is not None else ...`"
    elif isinstance(value, dict) and isinstance(key, str):
        hint = did_you_mean(key, list(value)[:200]) or f" If it is optional, write get({owner}, {shown})."
        cause = f"has no field {shown}.{hint}"
    elif isinstance(value, list | str) and isinstance(key, int):
        cause = f"has length {len(value)}, so there is no item {shown}"
    else:
        cause = f"is {kind(value)}, which has no field or item {shown}"
    return ExpressionError(f"{owner} {cause}")


ARITHMETIC: dict[type[ast.operator], tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
}

COMPARISONS: dict[type[ast.cmpop], tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.Is: ("is", operator.is_),
    ast.IsNot: ("is not", operator.is_not),
    ast.In: ("in", lambda item, whole: item in whole),
    ast.NotIn: ("not in", lambda item, whole: item not in whole),
}


def wrong_operands(sign: str, left: str, right: str) -> str:
    kinds = {left, right}
    if "null" in kinds:
        fix = " Give the null a default with `x or default`, or test `x is not None` first."
    elif kinds & {"str", "Any"} and (quantity := next((name for name in QUANTITIES if name in kinds), None)):
        fix = f" Convert one side with {quantity}() or str()."
    elif kinds == {"Decimal", "float"}:
        fix = " Convert one side with Decimal() or float()."
    elif kinds == {"date", "datetime"}:
        fix = " Convert one side with date() or datetime()."
    elif kinds & {"date", "datetime", "timedelta"} and kinds & {"int", "float"}:
        fix = " Write a length of time as timedelta('2h') or timedelta(days=3)."
    elif "str" in kinds and kinds & {"int", "float"}:
        fix = " Convert one side with str(), int(), float() or Decimal()."
    else:
        fix = ""
    return f"'{sign}' cannot be applied to {left} and {right}.{fix}"


def calculate(frame: Frame, sign: str, apply: Callable[[Any, Any], Any], left: Json, right: Json) -> Json:
    if isinstance(left, int) and isinstance(right, int):
        least_bits = max(abs(left).bit_length() - 1, 0) * max(right, 0) if sign == "**" else 0
        if least_bits > _TOO_BIG.bit_length():
            raise ExpressionError(f"the result has more than {MAX_DIGITS} digits")
        frame.spend((left.bit_length() + right.bit_length() + least_bits) // 16)
    if isinstance(left, int | float) and isinstance(right, int | float):
        return storable(apply(left, right))
    if sign == "+" and type(left) is type(right) and isinstance(left, str | list):
        frame.spend_length(left)
        frame.spend_length(right)
        return left + right
    repeated, times = (right, left) if isinstance(left, int) else (left, right)
    if sign == "*" and isinstance(repeated, str | list) and isinstance(times, int):
        frame.spend_size(repeated, max(times, 0))
        frame.spend(len(repeated) * max(times, 0) if isinstance(repeated, list) else 0)
        return repeated * times
    raise ExpressionError(wrong_operands(sign, kind(left), kind(right)))


def read_field(spelling: ast.expr, owner: Run, key: str) -> Run:
    def field(frame: Frame) -> Json:
        value = owner(frame)
        try:
            return value[key]
        except (KeyError, TypeError):
            raise _no_such_item(spell(spelling), value, key) from None

    return field


def read_item(spelling: ast.expr, owner: Run, index: Run) -> Run:
    def item(frame: Frame) -> Json:
        value, key = owner(frame), index(frame)
        try:
            return value[key]
        except (LookupError, TypeError):
            raise _no_such_item(spell(spelling), value, key) from None

    return item


def read_slice(owner: Run, bounds: list[Run]) -> Run:
    def cut(frame: Frame) -> Json:
        piece = owner(frame)[slice(*(bound(frame) for bound in bounds))]
        frame.spend_length(piece)
        return piece

    return cut


def short_circuit(operands: list[Run], stop_at: bool) -> Run:
    def decide(frame: Frame) -> Json:
        for operand in operands:
            if bool(value := operand(frame)) is stop_at:
                break
        return value

    return decide
