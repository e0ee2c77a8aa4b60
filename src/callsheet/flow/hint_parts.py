"""The type of a part of a value, from the Python type of the whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import is_typeddict

from callsheet.flow.aliases import stored_key


def parts_at(hint: Any, keys: Sequence[object], *, exactly: bool = False) -> Iterator[Any]:
    """One for each member of a union. A type that cannot be taken apart stands for its parts, unless `exactly`."""
    origin, args = get_origin(hint), get_args(hint)
    if not keys:
        yield from [] if hint is None else [hint]
    elif origin in (Annotated, Required, NotRequired, Union, UnionType):
        for each in args if origin in (Union, UnionType) else args[:1]:
            yield from parts_at(each, keys, exactly=exactly)
    elif origin in (list, dict) and args:
        yield from parts_at(args[-1], keys[1:], exactly=exactly)
    elif (field := _fields(hint).get(keys[0])) is not None:
        yield from parts_at(field, keys[1:], exactly=exactly)
    elif not exactly:
        yield hint


def _fields(hint: Any) -> dict[object, Any]:
    if is_typeddict(hint):  # one whose annotations are still text is left whole
        return {name: each for name, each in hint.__annotations__.items() if "ForwardRef" not in repr(each)}
    fields = getattr(hint, "__pydantic_fields__", {})
    computed = getattr(getattr(hint, "__pydantic_decorators__", None), "computed_fields", {})
    found: dict[object, Any] = {each.info.alias or name: Any for name, each in computed.items()}
    return found | {stored_key(name, each.validation_alias): each.rebuild_annotation() for name, each in fields.items()}
