"""The functions that an expression may call. All are pure, and take and give JSON values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from callsheet.flow.durations import length
from callsheet.flow.expression_operators import BYTES_PER_STEP, Frame, as_text, storable
from callsheet.flow.expression_quantities import QUANTITIES, parse, stored
from callsheet.flow.expression_syntax import ExpressionError
from callsheet.flow.values import MAX_DIGITS, Json, JsonObject

Kinds = tuple[str, ...]

ANYTHING: Kinds = ()
TEXT: Kinds = ("str",)
LIST: Kinds = ("list",)
DICT: Kinds = ("dict",)
WHOLE: Kinds = ("int", "bool")
NUMBER: Kinds = ("int", "float", "bool")
AMOUNT: Kinds = (*NUMBER, "Decimal")
SIGNED: Kinds = (*AMOUNT, "timedelta")
SIZED: Kinds = ("list", "str", "dict")


@dataclass(frozen=True, slots=True)
class Function:
    """`takes` holds the kinds that each argument may have. The evaluator and the checker both enforce it."""

    usage: str
    apply: Callable[..., Json]
    takes: tuple[Kinds, ...]
    optional: int = 0
    repeats: bool = False  # the last argument
    keywords: tuple[str, ...] = ()
    scans: bool = True  # its work grows with the length of its arguments
    metered: bool = False  # it takes the frame first, to pay for a result that outgrows its arguments

    def kinds(self, position: int) -> Kinds:
        return self.takes[min(position, len(self.takes) - 1)]


def _sum(numbers: list[Json]) -> Json:
    try:
        return storable(sum(numbers))
    except TypeError:
        raise ExpressionError(
            "sum() adds only numbers. Drop nulls with present(), or join lists with flatten()"
        ) from None


def _extreme(pick: Callable[..., Json]) -> Callable[..., Json]:
    def apply(*values: Json, **options: Json) -> Json:
        if len(values) == 1 and values[0] in ([], "", {}) and "default" not in options:
            raise ExpressionError(f"{pick.__name__}() was given nothing to choose from. Add default=...")
        return pick(*values, **options)

    return apply


def _round(number: float, digits: int | None = None) -> Json:
    if digits is not None and abs(digits) > MAX_DIGITS:
        raise ExpressionError(f"round() takes at most {MAX_DIGITS} digits")
    return storable(round(number, digits))


def _convert(to: type[int] | type[float]) -> Callable[[Json], Json]:
    def apply(value: Json) -> Json:
        try:
            number = to(value)
        except ValueError:
            raise ExpressionError(f"{to.__name__}() cannot read {value!r:.60} as a number") from None
        return storable(number)

    return apply


def _decimal(value: str | float) -> Json:
    """A float counts as its digits."""
    return stored(parse("Decimal", str(int(value) if isinstance(value, bool) else value)))


def _moment(text: str) -> datetime:
    if text[4:5] != "-":  # Pydantic would take digits for a timestamp
        raise ExpressionError(f"{text!r:.60} is not a date or datetime. Write 2025-01-31 or 2025-01-31T09:00:00Z")
    moment: datetime = parse("datetime", text)
    return moment


def _timedelta(text: str | None = None, **units: float) -> Json:
    if (text is None) != bool(units):
        raise ExpressionError(f"timedelta() takes either text or units. Usage: {FUNCTIONS['timedelta'].usage}")
    return stored(timedelta(**units) if text is None else length(text))


def _range(frame: Frame, *bounds: int) -> list[int]:
    numbers = range(*bounds)
    count = (numbers[-1] - numbers[0]) // numbers.step + 1 if numbers else 0  # len() overflows on a huge range
    frame.spend(count * (1 + max(abs(bound) for bound in bounds).bit_length() // 64))
    return list(numbers)


def _join(frame: Frame, items: list[Json], separator: str = "") -> str:
    frame.spend_size(separator, len(items))
    return separator.join([frame.spend_size(as_text(item)) for item in items])


def _replace(frame: Frame, text: str, old: str, new: str) -> str:
    frame.spend_size(new, text.count(old))
    return text.replace(old, new)


def _split(frame: Frame, text: str, separator: str | None = None) -> list[str]:
    frame.spend(len(text) // BYTES_PER_STEP if separator is None else text.count(separator))
    return text.split(separator)


def _get(owner: Json, key: Json, default: Json = None) -> Json:
    if isinstance(owner, dict):
        return owner.get(key, default)
    if isinstance(owner, list) and isinstance(key, int) and -len(owner) <= key < len(owner):
        return owner[key]
    return default


def _flatten(frame: Frame, lists: list[Json]) -> list[Json]:
    flat: list[Json] = []
    for item in lists:
        frame.spend_length(item)
        flat.extend(item if isinstance(item, list) else [item])
    return flat


def _unique(frame: Frame, items: list[Json]) -> list[Json]:
    first: dict[Any, Json] = {}
    for item in frame.spend_size(items):
        first.setdefault(hashable(item), item)
    return list(first.values())


def hashable(value: Json) -> Any:
    if isinstance(value, dict):
        return frozenset((key, hashable(item)) for key, item in value.items())
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def _rows(frame: Frame, rows: Iterable[Iterable[Json]], count: int) -> list[Json]:
    frame.spend(2 * count)
    return [list(row) for row in rows]


def _zip(frame: Frame, *columns: Json) -> list[Json]:
    return _rows(frame, zip(*columns, strict=False), min(map(len, columns)) * len(columns))


def _enumerate(frame: Frame, items: Json, start: int = 0) -> list[Json]:
    storable(start + len(items))
    return _rows(frame, enumerate(items, start), len(items))


def _items(frame: Frame, fields: JsonObject) -> list[Json]:
    return _rows(frame, fields.items(), len(fields))


def _listed(frame: Frame, items: Json) -> list[Json]:
    frame.spend(len(items))
    return list(items)


def _sorted(frame: Frame, items: Json, **options: Json) -> list[Json]:
    frame.spend(len(items) * len(items).bit_length() // 4)
    return sorted(items, key=options.get("key"), reverse=bool(options.get("reverse")))


_CHOICE = "(items, key=lambda x: ..., default=...)"

FUNCTIONS: dict[str, Function] = {
    function.usage.partition("(")[0]: function
    for function in (
        Function("len(items)", len, (SIZED,), scans=False),
        Function("sum(numbers)", _sum, (LIST,)),
        Function(f"min{_CHOICE}", _extreme(min), (ANYTHING,), repeats=True, keywords=("key", "default")),
        Function(f"max{_CHOICE}", _extreme(max), (ANYTHING,), repeats=True, keywords=("key", "default")),
        Function("any(items)", any, (SIZED,)),
        Function("all(items)", all, (SIZED,)),
        Function(
            "sorted(items, key=lambda x: ..., reverse=false)",
            _sorted,
            (SIZED,),
            keywords=("key", "reverse"),
            metered=True,
        ),
        Function("reversed(items)", lambda frame, items: _listed(frame, items)[::-1], (SIZED,), metered=True),
        Function("list(items)", _listed, (SIZED,), metered=True),
        Function("str(value)", lambda frame, value: frame.spend_size(as_text(value)), (ANYTHING,), metered=True),
        Function("int(value)", _convert(int), (AMOUNT + TEXT,)),
        Function("float(value)", _convert(float), (AMOUNT + TEXT,)),
        Function("Decimal(value)", _decimal, (AMOUNT + TEXT,)),
        Function("datetime(text)", lambda text: stored(_moment(text)), (TEXT,)),
        Function("date(text)", lambda text: stored(_moment(text).date()), (TEXT,)),
        Function(
            "timedelta('2h30m') or timedelta(days=3)",
            _timedelta,
            (("str", "timedelta"),),
            optional=1,
            keywords=("weeks", "days", "hours", "minutes", "seconds", "milliseconds", "microseconds"),
        ),
        Function("bool(value)", bool, (ANYTHING,), scans=False),
        Function("abs(number)", abs, (SIGNED,)),
        Function("round(number, digits)", _round, (AMOUNT, WHOLE), optional=1),
        Function("range(start, stop, step)", _range, (WHOLE, WHOLE, WHOLE), optional=2, metered=True),
        Function(
            "present(items)", lambda items: [item for item in items or () if item is not None], (("list", "null"),)
        ),
        Function("flatten(lists)", _flatten, (LIST,), metered=True),
        Function("unique(items)", _unique, (LIST,), metered=True),
        Function("zip(items, items)", _zip, (SIZED,), repeats=True, metered=True),
        Function(
            "enumerate(items, start=0)", _enumerate, (SIZED, WHOLE), optional=1, keywords=("start",), metered=True
        ),
        Function("join(items, separator)", _join, (LIST, TEXT), optional=1, metered=True),
        Function("split(text, separator)", _split, (TEXT, TEXT), optional=1, metered=True),
        Function("replace(text, old, new)", _replace, (TEXT, TEXT, TEXT), metered=True),
        Function("lower(text)", str.lower, (TEXT,)),
        Function("upper(text)", str.upper, (TEXT,)),
        Function("strip(text)", str.strip, (TEXT,)),
        Function("startswith(text, prefix)", str.startswith, (TEXT, TEXT)),
        Function("endswith(text, suffix)", str.endswith, (TEXT, TEXT)),
        Function("get(dict, key, default)", _get, (("dict", "list", "null"), TEXT + WHOLE, ANYTHING), 1, scans=False),
        Function("unset(value)", lambda value: value, (ANYTHING,), scans=False),  # the mapping around it takes note
        Function("keys(dict)", list, (DICT,)),
        Function("values(dict)", lambda fields: list(fields.values()), (DICT,)),
        Function("items(dict)", _items, (DICT,), metered=True),
    )
}


def wrong_argument(name: str, position: int, written: str, found: str) -> str:
    function = FUNCTIONS[name]
    wanted = " or ".join(kind for kind in function.kinds(position) if kind not in ("bool", "null", *QUANTITIES))
    return f"{name}() takes {wanted} as argument {position + 1}, but {written} is {found}. Usage: {function.usage}"
