"""Typed Python values to and from stored JSON, with nothing changed silently on the way."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, Literal

from pydantic import PydanticUndefinedAnnotation, PydanticUserError
from pydantic_core import (
    ErrorDetails,
    PydanticSerializationError,
    SchemaError,
    SchemaSerializer,
    SchemaValidator,
    ValidationError,
    to_json,
)

from callsheet.flow import unset
from callsheet.flow.aliases import fields_of, parts_of, stored_key
from callsheet.flow.contract import Contract
from callsheet.flow.faults import spelt
from callsheet.flow.readings import Alteration, Alterations, filled, overlaid, with_made_up, without_added
from callsheet.flow.round_trip import is_equal, refuse_losses, unfaithful_fields
from callsheet.flow.schema_refs import TypeSpellingError
from callsheet.flow.stored_form import (
    DIGITS,
    DIGITS_FOR_DATE,
    UNNAMED,
    adapter_for,
    odd_key,
    stored_form,
    without_timestamps,
)
from callsheet.flow.types import schema_of
from callsheet.flow.values import (
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    Json,
    JsonObject,
    Violation,
    decode,
    encode,
    find_unstorable,
    may_be_non_finite,
    may_hold_secret,
)

_SCALAR_ERRORS = {"int_type", "float_type", "bool_type", "string_type"}
_SHOWN_ERRORS = 5
# The parts of a type that take an instance on trust, choose a member, or run the user's code.
_MAY_DIFFER = ("model", "dataclass", "tagged-union", "function")
_TIDYING = {"post_init", "strip_whitespace", "to_lower", "to_upper"}
_TIDYING |= {"str_strip_whitespace", "str_to_lower", "str_to_upper"}
_EMPTY = (list, dict, set, frozenset, tuple, str)  # default factories that make nothing up
_DRIFTS = (
    "would not come back as it is: a validator changes it each time that it is read. "
    "Make the validator leave a value alone once it has passed, or make the change in a step"
)
_UNSTORABLE_DEFAULT = (
    "Declare the type that its factory makes, with no serializer that changes it. "
    "Or give a plain default, or leave the field out with Field(exclude=True)"
)
_RESPELT = ("uuid", "float", "time", "set", "frozenset")  # read from more than they write
_DIGITS = re.compile(f'"{DIGITS}"'.encode())
_ODD_KEY = re.compile(rb'[{,]"(?:[-0-9][^"]*|true|false|None)":')  # one that may not have been text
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
        adapter = adapter_for(annotation)
        self._annotation, self._name = annotation, name
        schema = stored_form(adapter.core_schema)
        self._validator, self._serializer = adapter.validator, adapter.serializer
        if schema is not adapter.core_schema:  # by default each model's own would be reused, without the changes
            self._validator = SchemaValidator(schema, _use_prebuilt=False)
            self._serializer = SchemaSerializer(schema, _use_prebuilt=False)
        self._parts = list(parts_of(schema))
        kinds = [part["type"] for part in self._parts]
        self._has_serializers = any(map(_writes_itself, parts_of(adapter.core_schema)))
        may_differ = self._has_serializers or any(kind.startswith(_MAY_DIFFER) for kind in kinds)
        # An iterator is used up by being written.
        self._reads_back = "generator" not in kinds and may_differ
        self._has_any = "any" in kinds
        self._may_be_unset = "model" in kinds and "default" in kinds
        self._dated = schema if "date" in kinds or "datetime" in kinds else None
        # Asking for errors takes a microsecond and gives up the GIL.
        is_plain = all(kind in _PLAIN for kind in kinds)
        self._on_mistyped: Literal["error", False] = False if is_plain else "error"

    def parse(self, data: bytes) -> Any:
        if self._dated and _DIGITS.search(data):
            self._refuse_timestamps(data)
        data = self._as_given(data)
        try:
            value = self._validator.validate_json(data, strict=True, by_name=True)
        except ValidationError as error:
            value = self._validate_leniently(self._validator.validate_json, data, error)
        if self._may_be_unset and 9 in data:
            self._restore_unset(value, unset.decode(data))
        return value

    def _as_given(self, data: bytes) -> bytes:
        """Validators must not meet a null that nobody gave, nor find its field in `model_fields_set`."""
        if not (self._may_be_unset and 9 in data and self.runs_code):
            return data
        return unset.encode(self._read_form.without_defaults(unset.decode(data), self._empty), trusted=True)

    def _with_marks(self, value: Any, data: bytes, plain: Json) -> bytes:
        """`data` is the JSON of `value`, and `plain` that decoded."""
        return unset.with_marks(data, unset.noted(value, plain)) if self._may_be_unset else data

    def _restore_unset(self, value: Any, read: Json) -> None:
        if self.runs_code:  # a field that a validator has changed is set
            with suppress(ValueError):
                read = unset.carried(read, decode(self.write(value)))
        unset.restore(value, read)

    def dump(self, result: Any) -> bytes:
        try:
            value = self._validator.validate_python(result, strict=True, by_name=True)
        except ValidationError as error:
            value = self._validate_leniently(self._validator.validate_python, result, error)
        is_as_declared = True
        try:
            data = self._serializer.to_json(value, by_alias=True, warnings=self._on_mistyped)
        except PydanticSerializationError:
            data, is_as_declared = self._dump_mistyped(value), False
        # Pydantic writes NaN as null, so each null is a suspect.
        if data.find(b"null") >= 0 or may_be_non_finite(data):
            self._refuse_non_finite(value)
        if self._has_any and may_hold_secret(data) and (problem := self._find_unstorable(value)):
            raise Violation(problem)
        plain = self._read_or_refuse(data, value) if self._may_be_unset or len(data) > 2 * MAX_DEPTH else None
        data = self._with_marks(value, data, plain)
        if self._reads_back:
            self._check_again(value if is_as_declared else None, data)
        elif self._has_any and 123 in data and _ODD_KEY.search(data) and not is_equal(value, back := decode(data)):
            refuse_losses(value, back, self._name)
        return data

    def settle(self, given: Json, name: str, *, read_once: bool = False) -> Json:
        """JSON from outside, as the type's validators leave it, so that conditions see what steps will get.

        Each step runs them again, so they may not change it a second time. Raises Violation.
        What just one step will read is instead left to that step.
        """
        try:
            value = self._validator.validate_json(self._as_given(data := unset.encode(given, name)), by_name=True)
        except ValidationError as error:
            raise Violation(self._describe(error.errors(), name)) from None
        except Violation:
            raise
        except Exception as error:
            raise Violation(f"{name}: a validator raised {type(error).__name__}: {error}") from None
        if not self._may_tidy:
            return given
        try:
            if unset.encode(tidy := self._as_read(given, value)) == data:
                return given
            again = self._as_read(tidy, self.parse(unset.encode(tidy)))
        except Exception:  # the type reads another form than it holds, so steps must be given that
            return given
        if again != tidy and not read_once:
            raise Violation(f"{name} {_DRIFTS}")
        return tidy if again == tidy else given

    def fill(self, given: Json, _name: str) -> Json:
        """With what default factories make, so that every step gets the same id or time."""
        if self.has_factories:
            with suppress(Exception):
                read = self.write(self.parse(unset.encode(given)))
                whole = unset.carried(given, filled(given, decode(read)), fills=True)
                if self.write(self.parse(unset.encode(whole))) == read:
                    return whole
        return given

    def computed(self, given: JsonObject, name: str) -> JsonObject:
        """A record's own computed fields, as it works them out from its others. Raises Violation."""
        try:
            value = self.parse(unset.encode(given))
            whole, others = decode(self.write(value)), decode(self.write(value, computed=False))
        except ValueError as error:
            raise Violation(f"{name}: its computed fields cannot be worked out: {error}") from None
        return {key: item for key, item in whole.items() if key not in others}

    def with_made_up(self, data: bytes) -> bytes | None:
        """`data` with what reading it makes up, such as an id from a default factory. None if that is nothing.

        Raises Violation if that cannot be stored, unless it is empty, as a new defaultdict is, and so always the same.
        """
        try:
            given, data = decode(data), self._as_given(data)
            read = self._outline(value := self.parse(data))
            again = self._outline(self.parse(data)) if self.runs_code else read
        except Exception:  # it is for `parse` to say what is wrong
            return None
        if (whole := with_made_up(given, read, again, self._made)) == given:
            return None
        marks = unset.noted(value, read)
        whole = self._without_empty(given, unset.carried(marks, whole), value)
        return None if whole == given else unset.encode(unset.carried(marks, whole))

    def _outline(self, value: Any) -> Json:
        """Its JSON, with a stand-in for what has none."""
        return decode(self._serializer.to_json(value, by_alias=True, warnings=False, fallback=lambda _: "?"))

    def _without_empty(self, given: Json, whole: Json, value: Any) -> Json:
        """Less the empty defaults that JSON would spoil. Raises Violation if it would spoil any other."""
        try:
            back = self._validator.validate_json(self._as_given(unset.encode(whole)), by_name=True)
        except ValidationError as error:
            raise Violation(f"{self._describe(error.errors())}. {_UNSTORABLE_DEFAULT}") from None
        for name, made in unfaithful_fields(value, back):
            without = without_added(given, whole, {self._keys.get(name, name)})
            if without != whole and not (isinstance(made, Collection) and len(made) == 0):
                lost = f"'{name}' would not come back as the {type(made).__name__} that it is"
                raise Violation(f"{lost}. {_UNSTORABLE_DEFAULT}")
            whole = without
        return whole

    def first_altered(self, data: bytes) -> str | None:
        """The first field that the validators change, beyond respelling it or filling in its default."""
        return next((spelt((self._name, *place)).removeprefix(".") for place, _ in self.alterations(data)), None)

    def alterations(self, data: bytes, *, computed: bool = True) -> Iterator[Alteration]:
        """All such places. Without `computed`, a computed field is not one, whatever was given for it."""
        if not self.runs_code:
            return
        try:
            value = self.parse(data)
        except Violation:
            return
        written = decode(self.write(value, computed=computed))
        yield from Alterations(self._keys, _spells).find(decode(data), written, self._plain(value), ())

    @cached_property
    def may_differ(self) -> bool:
        """Whether what it reads may hold something that the JSON did not."""
        return self.runs_code or bool(self._made)

    @cached_property
    def runs_code(self) -> bool:
        return any(map(_runs_code, self._parts))

    @cached_property
    def _keys(self) -> dict[str, str]:
        fields = (each for part in self._parts for each in fields_of(part))
        return {name: stored_key(name, field.get("validation_alias")) for name, field in fields}

    @cached_property
    def _made(self) -> set[str]:
        """The keys of the fields that a factory makes."""
        return {
            stored_key(name, field.get("validation_alias"))
            for part in self._parts
            for name, field in fields_of(part)
            if field["schema"].get("default_factory", list) not in _EMPTY
        }

    @cached_property
    def _empty(self) -> set[str]:
        """The keys of the fields whose factories make something empty."""
        fields = (each for part in self._parts for each in fields_of(part))
        return {self._keys[name] for name, field in fields if "default_factory" in field["schema"]} - self._made

    @cached_property
    def has_factories(self) -> bool:
        return any("default_factory" in part for part in self._parts)

    @cached_property
    def _may_tidy(self) -> bool:
        """Not if the type writes its own JSON, which need not be what it reads."""
        ours = ("json-or-python", "lax-or-strict", "tagged-union", "str")
        if any("serialization" in part and part["type"] not in ours for part in self._parts):
            return False
        return any(part["type"] in _RESPELT or _runs_code(part) for part in self._parts)

    def _as_read(self, given: Json, value: Any) -> Json:
        has_sets = any(part["type"] in ("set", "frozenset") for part in self._parts)  # whose order is by chance
        return unset.carried(given, overlaid(given, decode(self.write(value)), keeps_lists=has_sets))

    def write(self, value: Any, *, computed: bool = True) -> bytes:
        return self._serializer.to_json(value, by_alias=True, warnings=False, exclude_computed_fields=not computed)

    def refuse_changes(self, value: Any) -> None:
        """For an instance from a caller, which is validated later, along with what it is part of."""
        if self._has_serializers:
            self.dump(value)

    def _dump_mistyped(self, value: Any) -> bytes:
        """A field holds another type than it declares, such as a dict assigned in place of a model."""
        try:
            plain = decode(self.write(value))
        except ValueError as error:
            _, is_ours, cause = str(error).partition("`_text_key`: ValueError: ")
            problem = f"{self._name}: {cause}" if is_ours else f"{self._name} is not JSON: {error}"
            raise Violation(self._find_unstorable(value) or problem) from None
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

    def _refuse_timestamps(self, data: bytes) -> None:
        try:
            self._date_checker.validate_json(data, by_name=True)
        except ValidationError as error:
            if found := [each for each in error.errors() if each["type"] == DIGITS_FOR_DATE]:
                raise Violation(self._describe(found)) from None

    @cached_property
    def _date_checker(self) -> SchemaValidator:
        return SchemaValidator(without_timestamps(self._dated), _use_prebuilt=False)

    def _check_again(self, value: Any, data: bytes) -> None:
        """Pydantic takes an instance on trust, though `model_construct` or an assignment may have broken it."""
        try:
            back = self._validator.validate_json(self._as_given(data), strict=True, by_name=True)
        except ValidationError as error:
            if refused := [each for each in error.errors() if each["type"] in ("value_error", "assertion_error")]:
                raise Violation(self._describe(refused)) from None
        except Exception:
            pass
        else:
            if value is not None and not is_equal(value, back):
                refuse_losses(value, back, self._name, exact=self._has_serializers)
                self._refuse_drift(back)
            return
        # A sound model may be unable to read its own output (custom serializers, excluded fields): the schema decides.
        self._written_form.admit(decode(data), self._name)

    def _refuse_drift(self, once: Any) -> None:
        """A validator may tidy a value, but one that changes it at every reading would give each step another."""
        data = self.write(once)
        again = self.parse(self._with_marks(once, data, decode(data)))
        if self.write(again) != data and not is_equal(once, again):
            raise Violation(f"{self._name} {_DRIFTS}")

    @cached_property
    def _read_form(self) -> Contract:
        with suppress(TypeSpellingError):  # a result's excluded fields need not be JSON
            return Contract(schema_of(self._annotation))
        return self._written_form

    @cached_property
    def _written_form(self) -> Contract:
        return Contract(schema_of(self._annotation, "serialization"))

    def _refuse_non_finite(self, value: Any) -> None:
        plain = self._plain(value)
        probe = to_json(plain, serialize_unknown=True, bytes_mode="hex")
        if (b"NaN" in probe or b"Infinity" in probe) and (problem := find_unstorable(plain, self._name)):
            raise Violation(problem)

    def _read_or_refuse(self, data: bytes, value: Any) -> Json:
        try:
            plain = decode(data)
        except ValueError as error:
            raise Violation(self._find_unstorable(value) or f"{self._name} is not JSON: {error}") from None
        if len(data) > MAX_VALUE_BYTES:
            encode(plain, self._name)
        return plain

    def _find_unstorable(self, value: Any) -> str | None:
        return find_unstorable(self._plain(value), self._name)

    def _plain(self, value: Any) -> Any:
        """With its records as dicts, unless they are circular, too deep, or in a set."""
        with suppress(ValueError, TypeError):
            return self._serializer.to_python(value, by_alias=True, warnings=False)
        return value

    def _describe(self, errors: list[ErrorDetails], name: str | None = None) -> str:
        parts = []
        for detail in errors[:_SHOWN_ERRORS]:
            place = (key for key in detail["loc"] if key != UNNAMED)
            path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place)
            path = ((name or self._name) + path).removeprefix(".") or "input"
            got = f" (got {type(detail['input']).__name__})" if detail["type"].endswith(("_type", "_parsing")) else ""
            is_odd_key = detail["loc"][-1:] == ("[key]",) and detail["type"] == "string_type"
            parts.append(f"{path}: {odd_key(detail['input']) if is_odd_key else detail['msg'] + got}")
        if len(errors) > _SHOWN_ERRORS:
            parts.append(f"and {len(errors) - _SHOWN_ERRORS} more")
        return "; ".join(parts)


def _writes_itself(part: dict[str, Any]) -> bool:
    """By a serializer that is not one of Pydantic's own."""
    function = part.get("serialization", {}).get("function")
    return function is not None and not str(getattr(function, "__module__", "")).startswith("pydantic.")


def _runs_code(part: dict[str, Any]) -> bool:
    return part["type"].startswith("function") or any(map({**part.get("config", {}), **part}.get, _TIDYING))


def _spells(given: Json, value: Any) -> bool:
    """Whether the value's own class reads `given` as it, as a Decimal does 1.5 and "1.50"."""
    cls: Any = type(value)
    with suppress(Exception):
        return bool(codec_of(cls).parse(encode(given)) == value)
    return False


def has_validators(annotation: Any) -> bool:
    """Whether the type may refuse or change a value that meets its JSON Schema."""
    return any(_runs_code(part) or "max_digits" in part for part in parts_of(adapter_for(annotation).core_schema))


def _changes_meaning(detail: ErrorDetails) -> bool:
    is_key = detail["loc"][-1:] == ("[key]",)  # JSON keys are always text
    given = type(detail["input"])
    if detail["type"] in ("date_type", "datetime_type"):
        return given is str and re.fullmatch(DIGITS, detail["input"]) is not None
    if detail["type"] == "bool_type":
        return not is_key and given in (str, bytes, int, float)
    return not is_key and detail["type"] in _SCALAR_ERRORS and given in (str, bytes, int, bool)


@lru_cache(maxsize=512)
def codec_of(cls: type) -> Codec:
    return Codec(cls, cls.__name__)


def classes_in(annotation: Any) -> list[type]:
    """The models and dataclasses anywhere in a type. None if Pydantic cannot use it."""
    try:
        parts = parts_of(adapter_for(annotation).core_schema)
        return [part["cls"] for part in parts if part["type"] in ("model", "dataclass")]
    except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError):
        return []
