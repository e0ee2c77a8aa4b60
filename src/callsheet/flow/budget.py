"""The limits that a budget may set."""

from __future__ import annotations

from callsheet.flow.values import JsonObject

_LARGEST = 2**53


def limit_problem(name: str, limit: object) -> str | None:
    """What the limit would have to be, if it is not."""
    is_number = isinstance(limit, int | float) and not isinstance(limit, bool) and 0 < limit < _LARGEST
    if name == "tokens":
        return None if is_number and isinstance(limit, int) else "a whole number, 1 or more"
    return None if is_number else "a number above zero"


def stricter(one: JsonObject, other: JsonObject) -> JsonObject:
    return {name: min(each[name] for each in (one, other) if name in each) for name in one | other}
