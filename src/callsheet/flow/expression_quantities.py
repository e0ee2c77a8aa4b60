"""Decimals, datetimes, dates and timedeltas: values that JSON holds as text.

Every part of an expression gives the stored text. An operation reads its operands by their shapes, which the checker
has worked out from their types, and stores its result again.
"""

from __future__ import annotations

import decimal
import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Final, TypeAlias

from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

from callsheet.flow.expression_syntax import ExpressionError
from callsheet.flow.values import MAX_DIGITS, Json

Shape: TypeAlias = Any
"""What the text in a value stands for.

None if all of it is just text, the name of a quantity, MIXED, UNKNOWN, or a mapping with some of: `text`, if the value
may itself be text; `items`, whose last holds for the rest of the list; `fields`; and `others`, for other fields.
"""

UNKNOWN: Final = "Any"
MIXED: Final = "mixed"  # one of several quantities, no two of which are stored alike
BOOLEAN: Final = "bool"  # a guard, which may be nothing else
QUANTITIES: Final = ("Decimal", "datetime", "date", "timedelta")
PARTS: Final = {"days": "(x // timedelta(days=1))", "year": "int(x[:4])", "month": "int(x[5:7])", "day": "int(x[8:10])"}

# Python's defaults, which a program may have changed for its own thread.
CONTEXT: Final = decimal.Context(
    prec=28,
    rounding=decimal.ROUND_HALF_EVEN,
    Emin=-999_999,
    Emax=999_999,
    traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow],
)

_VALIDATORS = {
    "Decimal": SchemaValidator(core_schema.decimal_schema()),
    "datetime": SchemaValidator(core_schema.datetime_schema()),
    "date": SchemaValidator(core_schema.date_schema()),
    "timedelta": SchemaValidator(core_schema.timedelta_schema()),
}
_stored_form = re.compile(
    r"(?P<Decimal>-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:E[+-][0-9]{1,3})?)"
    r"|(?P<date>[0-9]{4}-[0-9]{2}-[0-9]{2})"
    r"|(?P<datetime>[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+(?:Z|[+-][0-9:]+)?)"
    r"|(?P<timedelta>-?PT?[0-9][0-9.YDTHMS]*)"
).fullmatch
_WITHOUT_TEXT = frozenset({int, float, bool, type(None)})


class Incomparable(ExpressionError):
    def __init__(self) -> None:
        super().__init__("one datetime has a time zone and the other has none. Give both one, such as Z or +08:00")


def parse(name: str, text: str) -> Any:
    """As a step that takes this type would get it."""
    try:
        value = _VALIDATORS[name].validate_python(text)
    except ValueError:
        raise ExpressionError(f"{text!r:.60} is not a {name}") from None
    return _bounded(value) if name == "Decimal" else value


def stored(value: Any) -> Json:
    if isinstance(value, Decimal):
        return str(_bounded(value))
    return to_jsonable_python(value) if isinstance(value, date | timedelta) else value


def _bounded(number: Decimal) -> Decimal:
    if not number.is_finite():
        raise ExpressionError(f"the result is {number}, which JSON cannot hold")
    if abs(number.adjusted()) >= MAX_DIGITS:
        raise ExpressionError(f"a Decimal has more than {MAX_DIGITS} digits")
    return number


def holds(shape: Shape, *names: str) -> bool:
    if isinstance(shape, dict | list):
        return any(holds(part, *names) for part in (shape.values() if isinstance(shape, dict) else shape))
    return shape in names


def is_declared(shape: Shape) -> bool:
    """Whether it is known to hold a quantity."""
    return holds(shape, MIXED, *QUANTITIES)


def stored_quantity(text: str) -> str | None:
    """The quantity that would be stored as this text, if any."""
    return found.lastgroup if (found := _stored_form(text)) else None


def may_be_quantity(value: Json) -> bool:
    """Whether it, or anything in it, is text that a quantity would be stored as."""
    if isinstance(value, str):
        return _stored_form(value) is not None
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, list):
        return False
    return not _WITHOUT_TEXT.issuperset(map(type, value)) and any(map(may_be_quantity, value))


def read(value: Json, shape: Shape, *, exact: bool = False, suppose: bool = False) -> Any:
    """With `exact`, a float counts as its digits. With `suppose`, text of unknown type is what it looks like."""
    if isinstance(value, str):
        name = shape.get("text") if isinstance(shape, dict) else shape
        if name == MIXED and not (name := stored_quantity(value)):
            raise ExpressionError(f"{value!r:.60} could be of several types. Declare just one")
        if name != UNKNOWN:
            return parse(name, value) if name else value
        try:
            return parse(name, value) if suppose and (name := stored_quantity(value)) else value
        except ExpressionError:
            return value
    if isinstance(value, float):
        return Decimal(repr(value)) if exact else value
    parts = shape if isinstance(shape, dict) else {"items": [shape], "others": shape}
    if isinstance(value, list):
        shapes = parts.get("items", [None])
        last = len(shapes) - 1
        return [read(item, shapes[min(at, last)], exact=exact, suppose=suppose) for at, item in enumerate(value)]
    if isinstance(value, dict):
        fields, others = parts.get("fields", {}), parts.get("others")
        return {key: read(item, fields.get(key, others), exact=exact, suppose=suppose) for key, item in value.items()}
    return value


def by_value(operation: Callable[..., Any], shapes: Sequence[Shape], *, compares: bool) -> Callable[..., Json]:
    """`operation` on stored operands. It is refused if its result depends on what text of unknown type stands for."""
    unknown = [at for at, shape in enumerate(shapes) if holds(shape, UNKNOWN)]
    is_typed = any(map(is_declared, shapes))
    exact = compares and any(holds(shape, "Decimal", MIXED) for shape in shapes)

    def attempt(values: Sequence[Json], *, suppose: bool) -> Json:
        as_digits = exact or (compares and suppose)
        pairs = zip(values, shapes, strict=True)
        operands = [read(value, shape, exact=as_digits, suppose=suppose) for value, shape in pairs]
        try:
            with decimal.localcontext(CONTEXT):
                return stored(operation(*operands))
        except TypeError as error:
            if "offset-naive" in str(error):
                raise Incomparable from None
            raise
        except (decimal.DivisionByZero, decimal.InvalidOperation):
            raise ExpressionError("the Decimal has no value: it divides by zero, or needs over 28 digits") from None
        except (decimal.Overflow, OverflowError):
            raise ExpressionError("the result is out of range") from None

    def apply(*values: Json) -> Json:
        doubtful = next((values[at] for at in unknown if may_be_quantity(values[at])), None)
        if doubtful is None:
            return attempt(values, suppose=False) if is_typed else operation(*values)
        try:
            supposed = attempt(values, suppose=True)
        except Incomparable:
            raise
        except (TypeError, ExpressionError):  # then it can only be text
            return attempt(values, suppose=False)
        try:
            if (result := attempt(values, suppose=False)) == supposed:
                return result
        except (TypeError, ExpressionError):
            pass
        raise ambiguous(doubtful)

    return apply


def ambiguous(value: Json) -> ExpressionError:
    while not isinstance(value, str):
        value = next(filter(may_be_quantity, value.values() if isinstance(value, dict) else value))
    name = stored_quantity(value)
    return ExpressionError(
        f"the type of {value!r:.60} is not declared, and the result depends on whether it is text or a {name}. "
        f"Declare the type where the value comes from, or write {name}(x) or str(x)"
    )


def require_same_zoning(one: Any, others: Sequence[Any]) -> None:
    """Python calls a datetime with no time zone unequal to every one that has a zone, which would hide a mistake."""
    if isinstance(one, datetime):
        if any(isinstance(each, datetime) and (each.tzinfo is None) != (one.tzinfo is None) for each in others):
            raise Incomparable
    elif isinstance(one, list | dict):
        for other in (each for each in others if isinstance(each, list if isinstance(one, list) else dict)):
            shared = one.keys() & other if isinstance(one, dict) else range(min(len(one), len(other)))
            for key in shared:
                require_same_zoning(one[key], [other[key]])
