"""A caller's wish to start a run, checked before anything is stored."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import Any

from callsheet.core import inputs
from callsheet.core.run import RunHead
from callsheet.errors import Refused
from callsheet.flow import unset
from callsheet.flow.contract import Contract
from callsheet.flow.decimals import holds, is_number
from callsheet.flow.definition import Definition
from callsheet.flow.names import check_name
from callsheet.flow.values import CLASS_KEY, MAX_DEPTH, Json, TooLarge, Violation, decode, digest, encode, is_record
from callsheet.runtime.requests import Request

MAX_PRIORITY = 100
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")


def start_request(
    flow: Definition,
    input: Json,
    id: str | None,
    priority: int,
    traceparent: str | None,
    user: str | None,
    now: float,
    *,
    may_exist: bool = False,
) -> Request:
    """With `may_exist`, a validator's refusal waits until the run is known to be new: it may read the clock."""
    if id is not None:
        check_name(id, "A run id")
    if type(priority) is not int or abs(priority) > MAX_PRIORITY:
        raise Refused(f"A priority is a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}, not {priority!r}.")
    written, given = read_input(flow, input)
    if flow.root.keeps_unset:  # a fork's input is its parent's
        written, given = unset.carried(input, written), unset.carried(input, given)
    try:
        validated, misfit = _validated(flow, written, given), None
        data = plain = encode(validated, "input")
        if flow.root.keeps_unset:
            data = unset.with_marks(plain, unset.carried(given, validated, fills=True))
    except Violation as violation:
        validated, misfit = given, _misfit(flow, violation)
        if not may_exist or id is None or isinstance(violation, TooLarge):
            raise misfit from None
        data = plain = encode(given, "input")
    random = os.urandom(30).hex()
    # W3C Trace Context: a header that does not parse starts a new trace.
    caller = _TRACEPARENT.match(traceparent.strip()) if traceparent else None
    head = RunHead(
        # Time first, so that new runs land together in the store's indexes.
        id=id or f"{int(now * 1000):011x}-{random[48:]}",
        flow=flow.name,
        flow_hash=flow.hash,
        trace_id=caller[1] if caller else random[:32],
        span_id=random[32:48],
        parent_span_id=caller[2] if caller else None,
        priority=priority,
        input=digest(data),
        created=now,
        updated=now,
        trace_flags=int(caller[3], 16) if caller else None,
    )
    start = inputs.Start(data, user and check_name(user, "A user"))
    receipt = None if validated is given or encode(given) == plain else receipt_for(given)
    return Request(
        head.id, start, head=head, flow=flow, given=given, given_receipt=receipt, misfit=misfit, needs_lock=bool(id)
    )


def read_input(flow: Definition, input: Json) -> tuple[Json, Json]:
    """As it was written, and as the flow's schema admits it. No validator has run."""
    contract = flow.root.input
    if input is None and contract.schema.get("type") == "object":
        input = {}
    try:
        return (written := as_json(input, "input", contract)), contract.admit(written, "input", extra="refuse")
    except Violation as violation:
        raise _misfit(flow, violation) from None


def receipt_for(given: Json) -> str:
    return "input:" + digest(json.dumps(given, sort_keys=True).encode())


def _validated(flow: Definition, written: Json, given: Json) -> Json:
    contract = flow.root.input
    held = flow.rules.hold_input(contract, written)
    held = given if held is written else contract.admit(held, "input")
    if (filled := flow.rules.fill_input(contract, held)) is not held:
        with suppress(Violation):  # a type may write what it does not read
            return contract.admit(filled, "input")
    return held


def _misfit(flow: Definition, violation: Violation) -> Refused:
    return Refused(f"The input does not fit flow '{flow.name}': {violation}")


def needs_type(value: object) -> bool:
    """Whether `as_json` would lose something of `value` without its contract."""
    return holds(value, lambda part: is_number(part) or is_record(part))


def as_json(value: object, name: str, contract: Contract | None = None) -> Json:
    """A copy made of JSON values only, so that the caller cannot change it after the fact."""
    try:
        if contract is None or not (contract.mentions("binary") and holds(value, _is_written_by_type)):
            copy = decode(encode(value, name))
            if contract is None or (copy == value and not contract.has_decimals):
                return copy
        return unset.noted(value, decode(encode(contract.with_decimals(_with_fields(value, contract), name), name)))
    except Violation as violation:
        raise Refused(str(violation)) from None


def _is_written_by_type(value: object) -> bool:
    return is_record(value) or isinstance(value, bytes)


def _with_fields(value: Json, contract: Contract, levels: int = 2 * MAX_DEPTH) -> Json:
    """Models, dataclasses and bytes are written as a step's result would be. What is too deep is refused later."""
    if levels and isinstance(value, dict):
        return {key: _with_fields(item, contract, levels - 1) for key, item in value.items()}
    if levels and isinstance(value, list | tuple):
        return [_with_fields(item, contract, levels - 1) for item in value]
    if not is_record(value) and not (isinstance(value, bytes) and contract.mentions("binary")):
        return value
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError

    from callsheet.flow.codec import codec_of

    cls: Any = type(value)
    try:
        (codec := codec_of(cls)).refuse_changes(value)
        fields, plain = decode(codec.write(value)), decode(codec.write(value, computed=False))
    except (PydanticUserError, PydanticUndefinedAnnotation):  # its annotations cannot be resolved from here
        fields = plain = decode(encode(value))
    if fields != plain and isinstance(plain, dict) and all(map(contract.mentions, plain)):
        fields = fields if contract.mentions("readOnly") else plain  # only a result's type has computed fields
    return {CLASS_KEY: cls.__name__, **fields} if contract.names_class(cls.__name__) else fields
