"""The tasks that wait for a person to resolve them, across runs."""

from __future__ import annotations

import re
from dataclasses import dataclass

from callsheet.errors import Refused
from callsheet.reading.views import View
from callsheet.states import RESOLVABLE
from callsheet.store.blocked import BlockedStore
from callsheet.store.runs import RunStore

PAGE = 2000


@dataclass(frozen=True, slots=True)
class BlockedTask(View):
    """`attempts` pins what was seen, so that a task that has run and blocked again since is left alone."""

    run: str
    flow: str
    task: str
    reason: str
    attempts: int


def find_blocked(
    store: RunStore,
    flow: str | None,
    run: str | None,
    task: str | None,
    reason: str | None,
    after: tuple[str, str] | None,
    limit: int | None,
) -> list[BlockedTask]:
    """`after` is the run and path of the last one already seen."""
    if reason is not None and reason not in RESOLVABLE:
        raise Refused(f"Only tasks blocked for one of these reasons can be resolved: {', '.join(RESOLVABLE)}.")
    # Not fnmatch, for which the brackets of a path would be a character class.
    wanted = re.compile(".*".join(map(re.escape, (task or "*").split("*"))))
    reasons, page = [reason] if reason else RESOLVABLE, PAGE if limit is None else min(limit, PAGE)
    found: list[BlockedTask] = []
    while limit is None or len(found) < limit:
        rows = BlockedStore(store.db).page(reasons, flow, run, task or None, after, page)
        found += (BlockedTask(*row) for row in rows if wanted.fullmatch(row[2]))
        if len(rows) < page:
            break
        after = rows[-1][0], rows[-1][2]
    return found[:limit]
