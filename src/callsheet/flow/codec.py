"""Typed Python values to and from stored JSON, with nothing changed silently on the way."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic_core import ErrorDetails, PydanticSerializationError, ValidationError, to_json

from callsheet.flow.aliases import as_stored, parts_of
from callsheet.flow.contract import Contract
from callsheet.flow.types import schema_of
from callsheet.flow.values import (
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    Violation,
    decode,
    encode,
    find_unstorable,
    may_be_non_finite,
)

_SCALAR_ERRORS = {"int_type", "float_type", "bool_type", "string_type"}
_SHOWN_ERRORS = 5
# Validating builds such values anew, so they cannot hold a type that they do not declare.
_PLAIN = (
    "any",
    "none",
    "nullable",
    "bool",
    "int",
    "float",
    "str",
    "literal",
    "list",
    "dict",
    "typed-dict",
    "typed-dict-field",
)


class Codec:
    """`name` is the root of the field paths in errors; with an empty one they start at the field."""

    def __init__(self, annotation: Any, name: str) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self.stored_type, self._serializer = as_stored(annotation, adapter)
        self._name = name
        self._validator = adapter.validator
        kinds = [part["type"] for part in parts_of(adapter.core_schema) if "type" in part]
        self._trusts_instances = any(kind in ("model", "dataclass") for kind in kinds)
        # Asking for errors takes a microsecond and gives up the GIL.
        is_plain = all(kind in _PLAIN for kind in kinds)
        self._on_mistyped: Literal["error", False] = False if is_plain else "error"

    def parse(self, data: bytes) -> Any:
        try:
            return self._validator.validate_json(data, strict=True, by_name=True)
        except ValidationError as error:
            return self._validate_leniently(self._validator.validate_json, data, error)

    def dump(self, result: Any) -> bytes:
        try:
            value = self._validator.validate_python(result, strict=True, by_name=True)
        except ValidationError as error:
            value = self._validate_leniently(self._validator.validate_python, result, error)
        try:
            data = self._serializer.to_json(value, by_alias=True, warnings=self._on_mistyped)
        except PydanticSerializationError:
            data = self._dump_mistyped(value)
        # Pydantic writes NaN as null, so each null is a suspect.
        if data.find(b"null") >= 0 or may_be_non_finite(data):
            self._refuse_non_finite(value)
        if len(data) > 2 * MAX_DEPTH:
            self._refuse_unreadable(data, value)
        if self._trusts_instances:
            self._check_again(data)
        return data

    def _dump_mistyped(self, value: Any) -> bytes:
        """A field holds another type than it declares, such as a dict assigned in place of a model."""
        try:
            plain = decode(self._serializer.to_json(value, by_alias=True, warnings=False))
        except ValueError as error:
            raise Violation(self._find_unstorable(value) or f"{self._name} is not JSON: {error}") from None
        return encode(self._written_form.admit(plain, self._name), self._name)

    def _validate_leniently(self, validate: Callable[..., Any], given: Any, strictly: ValidationError) -> Any:
        """A change of form (tuple to list, 2.0 to 2) passes, but never "1" or True as 1."""
        coerced = [detail for detail in strictly.errors() if _changes_meaning(detail)]
        try:
            value = validate(given, by_name=True)
        except ValidationError as error:
            raise Violation(self._describe(error.errors())) from None
        if coerced:
            raise Violation(self._describe(coerced)) from None
        return value

    def _check_again(self, data: bytes) -> None:
        """Pydantic takes an instance on trust, though `model_construct` or an assignment may have broken it."""
        try:
            self._validator.validate_json(data, strict=True, by_name=True)
            return
        except ValidationError as error:
            if refused := [each for each in error.errors() if each["type"] in ("value_error", "assertion_error")]:
                raise Violation(self._describe(refused)) from None
        except Exception:
            pass
        # A sound model may be unable to read its own output (custom serializers, excluded fields): the schema decides.
        self._written_form.admit(decode(data), self._name)

    @cached_property
    def _written_form(self) -> Contract:
        return Contract(schema_of(self.stored_type, "serialization"))

    def _refuse_non_finite(self, value: Any) -> None:
        plain = self._serializer.to_python(value, by_alias=True, warnings=False)
        probe = to_json(plain, serialize_unknown=True, bytes_mode="hex")
        if (b"NaN" in probe or b"Infinity" in probe) and (problem := find_unstorable(plain, self._name)):
            raise Violation(problem)

    def _refuse_unreadable(self, data: bytes, value: Any) -> None:
        try:
            plain = decode(data)
        except ValueError as error:
            raise Violation(self._find_unstorable(value) or f"{self._name} is not JSON: {error}") from None
        if len(data) > MAX_VALUE_BYTES:
            encode(plain, self._name)

    def _find_unstorable(self, value: Any) -> str | None:
        with suppress(ValueError):  # circular or too deep, which the raw value shows as well
            value = self._serializer.to_python(value, by_alias=True, warnings=False)
        return find_unstorable(value, self._name)

    def _describe(self, errors: list[ErrorDetails]) -> str:
        parts = []
        for detail in errors[:_SHOWN_ERRORS]:
            path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in detail["loc"])
            path = (self._name + path).removeprefix(".") or "input"
            got = f" (got {type(detail['input']).__name__})" if detail["type"].endswith(("_type", "_parsing")) else ""
            parts.append(f"{path}: {detail['msg']}{got}")
        if len(errors) > _SHOWN_ERRORS:
            parts.append(f"and {len(errors) - _SHOWN_ERRORS} more")
        return "; ".join(parts)


def _changes_meaning(detail: ErrorDetails) -> bool:
    is_key = detail["loc"][-1:] == ("[key]",)  # JSON keys are always text
    given = type(detail["input"])
    if detail["type"] == "bool_type":
        return not is_key and given in (str, bytes, int, float)
    return not is_key and detail["type"] in _SCALAR_ERRORS and given in (str, bytes, int, bool)
