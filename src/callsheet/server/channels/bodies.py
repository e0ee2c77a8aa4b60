"""What links and callbacks ask of a request before they believe it."""

from __future__ import annotations

import hmac
import time

from fastapi import Request

from callsheet.channels.tickets import Forged
from callsheet.server.bodies import body_within

MAX_BODY_BYTES = 2**20
FRESH_SECONDS = 300


async def small_body(request: Request) -> bytes:
    return await body_within(request, MAX_BODY_BYTES, "An answer to a notice")


def require_signature(given: str, expected: str) -> None:
    if not hmac.compare_digest(given.encode(), expected.encode()):
        raise Forged("The signature does not match.")


def require_fresh(timestamp: str, per_second: int = 1) -> None:
    is_number = timestamp.isdecimal() and len(timestamp) < 16
    if not is_number or abs(int(timestamp) / per_second - time.time()) > FRESH_SECONDS:
        raise Forged(f"The timestamp is not within {FRESH_SECONDS} s of this server's clock.")
