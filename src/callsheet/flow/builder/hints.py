"""Follows Python types through a traced value, because a field with an alias is stored under that alias."""

from __future__ import annotations

from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from callsheet.flow.aliases import stored_key


def field_of(hint: Any, name: str) -> tuple[str, Any]:
    """The stored key and the type of an attribute. A dict as `hint` maps attributes to their types."""
    if isinstance(hint, dict):
        return name, hint.get(name)
    field = getattr(_bare(hint), "__pydantic_fields__", {}).get(name)
    return (stored_key(name, field.validation_alias), field.annotation) if field else (name, None)


def item_of(hint: Any) -> Any:
    """The type of a list's items or a dict's values."""
    hint = _bare(hint)
    arguments = [argument for argument in get_args(hint) if argument is not ...]
    if get_origin(hint) is tuple and len(arguments) > 1:
        return None
    return arguments[-1] if arguments else None


def list_of(hint: Any) -> Any:
    return GenericAlias(list, (hint,))


def _bare(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return _bare(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        members = [member for member in get_args(hint) if member is not NoneType]
        return _bare(members[0]) if len(members) == 1 else None
    return hint
