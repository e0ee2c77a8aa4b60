"""What the steps do, on every engine. The peers' environment imports this too, so it must not import Callsheet."""

import asyncio
import base64
import hashlib
import random
import time
from collections.abc import Iterable

from typing_extensions import TypedDict

MANY_STEPS = 5
AGENT_STEPS = 4
AGENT_SECONDS = 0.2
PAGE_BYTES = 20_480


class Count(TypedDict):
    v: int


class Thought(TypedDict):
    v: int
    text: str


class Woken(TypedDict):
    v: int
    at: float


def _random_text(seed: int, length: int) -> str:
    return base64.b64encode(random.Random(seed).randbytes(length * 3 // 4)).decode()


AGENT_TEXT = _random_text(0, 2048)


def increment(v: int) -> Count:
    return {"v": v + 1}


def total(items: list[Count]) -> Count:
    return {"v": sum(item["v"] for item in items)}


async def think(v: int) -> Thought:
    await asyncio.sleep(AGENT_SECONDS)
    return {"v": v + 1, "text": AGENT_TEXT}


def page(number: int) -> str:
    return _random_text(number, PAGE_BYTES)


def digest(pages: Iterable[str]) -> str:
    return hashlib.sha256("".join(pages).encode()).hexdigest()


def wake(v: int) -> Woken:
    """The clock is the same in every process of a machine."""
    return {"at": time.perf_counter(), "v": v + 1}
