"""What another service's reply means for an attempt. Shared by the HTTP and agent executors."""

from __future__ import annotations

import math
import time
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache

from callsheet.core.commands import Outcome, Status
from callsheet.flow import unset
from callsheet.flow.contract import Contract
from callsheet.flow.values import Json, JsonObject, Violation, decode, encode

_LONGEST_MESSAGE = 600
_LONGEST_WAIT = 86400.0


def parsed(text: str, schema: JsonObject) -> Json:
    """JSON text as a value, in which a number for a Decimal keeps its digits. Raises ValueError."""
    return _contract(encode(schema)).read(text, "output")


def admitted(value: Json, returns: JsonObject) -> Outcome:
    """Succeeds with the declared fields of `value`, if it meets the contract."""
    try:
        output = _contract(encode(returns)).admit(value, "output")
        return Outcome("succeeded", (unset.encode if returns else encode)(output, "output"))
    except Violation as violation:
        return invalid(value, str(violation))


def invalid(value: Json, problem: str) -> Outcome:
    """The work was done, so what came back is kept for a person, if it can be stored."""
    try:
        output = encode(value)
    except Violation:
        output = None
    return Outcome("invalid", output, {"type": "Violation", "message": problem})


def error_status(code: int, message: str, retry_after: str | None) -> Outcome:
    """For a 4xx or 5xx. `message` is already redacted, since shortening it could cut a secret in two."""
    status: Status = "transient" if code == 429 else "unknown" if code >= 500 else "permanent"
    message = " ".join(message[:_LONGEST_MESSAGE].split())
    return Outcome(status, error={"type": status.title(), "message": message}, retry_after=_wait(retry_after or ""))


def _wait(retry_after: str) -> float | None:
    """Retry-After is seconds or a date."""
    try:
        date = parsedate_tz(retry_after)
        wait = mktime_tz(date) - time.time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return None
    return min(max(wait, 0.0), _LONGEST_WAIT) if math.isfinite(wait) else None


@lru_cache(maxsize=512)
def _contract(schema: bytes) -> Contract:
    return Contract(decode(schema))
