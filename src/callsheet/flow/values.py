"""JSON values, stored and read back exactly."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from contextlib import suppress
from hashlib import blake2b
from typing import Any, TypeAlias

from pydantic_core import PydanticSerializationError, from_json, to_json

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

MAX_NAME = 200  # characters
NAME_RULE = f"1 to {MAX_NAME} printable characters with no space at either end"
MAX_VALUE_BYTES = 64 * 2**20
MAX_DEPTH = 100
MAX_DIGITS = 4000
CLASS_KEY = "$class"  # says which of a union's look-alike classes an object is
KEEP_SECRETS_OUT = "Read secrets from cs.context().deps, or leave the field out with Field(exclude=True)"
_STARS = b"*" * 10  # what Pydantic writes for a secret
_TOO_MANY_DIGITS = 10**MAX_DIGITS
_SHORT = 2 * MAX_DEPTH  # text this short cannot be too deep or hold too long a number
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Violation(ValueError):
    """A value breaks a contract or cannot be stored. The message names the field."""


class TooLarge(Violation):
    """Trying again would not make it fit."""


def encode(value: Json, name: str = "value", *, trusted: bool = False) -> bytes:
    """The bytes that are stored for `value`, which is certain to decode again.

    That takes a decode to prove. A `trusted` value has been proved in parts, or its reader will report it.
    """
    try:
        data = to_json(value)
    except (PydanticSerializationError, ValueError) as error:
        raise Violation(find_unstorable(value, name) or f"{name} is not JSON: {error}") from None
    if len(data) > MAX_VALUE_BYTES:
        size = f"{name} is {len(data) / 2**20:.0f} MiB; the limit is {MAX_VALUE_BYTES // 2**20} MiB"
        raise TooLarge(f"{size}. Pass bulk data as a cs.Artifact")
    if (len(data) > _SHORT and not trusted) or may_be_non_finite(data):
        try:
            from_json(data, allow_inf_nan=False)
        except ValueError as error:
            raise Violation(find_unstorable(value, name) or f"{name} is not JSON: {error}") from None
    if may_hold_secret(data) and (problem := find_unstorable(value, name)):
        raise Violation(problem)
    return data


def is_record(value: object) -> bool:
    """Whether it is an instance of a Pydantic model or a dataclass."""
    return hasattr(type(value), "__pydantic_fields__") or dataclasses.is_dataclass(type(value))


def may_hold_secret(data: bytes) -> bool:
    return 42 in data and _STARS in data


def may_be_non_finite(data: bytes) -> bool:
    # By single bytes first, which is several times quicker on the short values that most are.
    return (78 in data and b"NaN" in data) or (73 in data and b"Infinity" in data)


def decode(data: bytes | str) -> Json:
    return from_json(data)


def comparable(data: bytes | str) -> str:
    """The same text for any order of keys, and for 1 and 1.0: models and tools that rewrite JSON change both."""
    plain = json.loads(data, parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n)
    return json.dumps(plain, sort_keys=True)


def digest(data: bytes, size: int = 16) -> str:
    return blake2b(data, digest_size=size).hexdigest()


def find_unstorable(value: Json, name: str, depth: int = 0) -> str | None:
    """Says which field of `value` JSON cannot hold, if any."""
    if depth > MAX_DEPTH:
        return f"{name[:60]}... is nested more than {MAX_DEPTH} levels deep"
    if isinstance(value, float) and not math.isfinite(value):
        return f"{name} is {value}, which JSON cannot hold"
    if isinstance(value, int) and abs(value) >= _TOO_MANY_DIGITS:
        return f"{name} has more than {MAX_DIGITS} digits"
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        return f"{name} holds a lone surrogate, which is not valid Unicode"
    if hasattr(type(value), "get_secret_value"):
        return f"{name} is a secret, which would be stored as stars. {KEEP_SECRETS_OUT}"
    if hasattr(type(value), "__pydantic_serializer__"):
        with suppress(ValueError, TypeError):  # circular, which its writer reports, or with a set of records
            value = type(value).__pydantic_serializer__.to_python(value, warnings=False)
    elif dataclasses.is_dataclass(type(value)):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        for key, item in value.items():
            if problem := find_unstorable(key, f"a key of {name}") or find_unstorable(item, f"{name}.{key}", depth + 1):
                return problem
    elif isinstance(value, list | tuple | set | frozenset):
        for index, item in enumerate(value):
            if problem := find_unstorable(item, f"{name}[{index}]", depth + 1):
                return problem
    return None


def is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME and text.isprintable() and text == text.strip()
