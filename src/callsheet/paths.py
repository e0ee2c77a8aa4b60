"""A task's path names its place in the tree: `findings[3].search/fallback`."""

from __future__ import annotations

import re
from typing import Final, TypeAlias

Key: TypeAlias = str | int

FALLBACK: Final = "/fallback"
REVIEW: Final = "/review"
COMPENSATE: Final = "/compensate"
ATTACHMENTS: Final = frozenset({FALLBACK, REVIEW, COMPENSATE})

_SEGMENT = re.compile(r"\[([0-9]{1,9})\]|\.?(/?[^.\[/]+)")


def join(parent: str, key: Key) -> str:
    if isinstance(key, int):
        return f"{parent}[{key}]"
    return f"{parent}.{key}" if parent and key[0] != "/" else parent + key


def split(path: str) -> list[Key]:
    return [int(index) if index else name for index, name in _SEGMENT.findall(path)]


def parent(path: str) -> str:
    return path[: max(0, *map(path.rfind, ".[/"))]


def of_any_item(path: str) -> str:
    return re.sub(r"\[[0-9]+\]", "[*]", path)


def is_below(path: str, ancestor: str) -> bool:
    if not ancestor:
        return bool(path)
    return path.startswith(ancestor) and path[len(ancestor) : len(ancestor) + 1] in (".", "[", "/")
