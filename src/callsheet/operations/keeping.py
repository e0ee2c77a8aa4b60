"""Pruning and deleting runs, in transactions short enough for a worker to commit between them."""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TypeVar

from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.executors.blocking import off_loop
from callsheet.flow.durations import seconds
from callsheet.flow.names import check_name
from callsheet.operations import relatives
from callsheet.reading.views import View
from callsheet.runtime.runtime import Runtime
from callsheet.store.connect import POSTGRES_SCHEMES, sqlite_path
from callsheet.store.dialect import Dialect, Row
from callsheet.store.keys import KeyStore
from callsheet.store.pruning import ENDED, LARGE, PruneStore, Selection
from callsheet.store.runs import RunStore
from callsheet.store.sqlite import Sqlite

T = TypeVar("T")

TURN_SECONDS = 0.05  # what one transaction should take
PAUSE_SECONDS = 0.005  # longer than a waiting writer sleeps
FIRST_RUNS, MOST_RUNS = 8, 1024  # per transaction
MOST_EVENTS = 8 * LARGE


@dataclass(frozen=True, slots=True)
class RunCount(View):
    flow: str
    state: str
    runs: int


@dataclass(frozen=True, slots=True)
class Pruned(View):
    """What was deleted, or in a dry run which runs would be.

    `artifacts_kept` belong to deleted runs, and something else refers to them. `in_wal` says that a reader kept
    SQLite's write-ahead log from being emptied, so it may hold deleted data for now.
    """

    runs: int
    groups: list[RunCount]
    artifacts: int = 0
    artifacts_kept: int = 0
    in_wal: bool = False


def selection(older_than: str | float, states: Collection[str] | None, flow: str | None, now: float) -> Selection:
    if isinstance(older_than, str) and older_than.strip()[-1:].isdigit():  # 30 is as likely to mean days as seconds
        raise Refused(f"The age {older_than!r:.60} needs a unit, such as 30d, 12h or 0s.")
    try:
        age = seconds(older_than)
    except ValueError as error:
        raise Refused(f"The age of the runs to prune: {error}.") from None
    named = ENDED if states is None else [states] if isinstance(states, str) else states
    wanted = tuple(str(state).upper() for state in named)
    if not wanted:
        raise Refused(f"Name at least one state of {', '.join(ENDED)}, or leave the states out for all three.")
    for state in wanted:
        if state not in ENDED:
            hint = did_you_mean(state, ENDED)
            raise Refused(f"Only {', '.join(ENDED)} runs can be pruned, not {state!r:.60}.{hint}")
    return Selection(now - age, wanted, None if flow is None else (check_name(flow, "A flow's name"),))


async def count(runtime: Runtime, wanted: Selection) -> Pruned:
    groups = [RunCount(*row) for row in await runtime.read(lambda store: PruneStore(store.db).count(wanted))]
    return Pruned(sum(group.runs for group in groups), groups)


async def prune(runtime: Runtime, *selections: Selection) -> Pruned:
    """It may be cancelled or killed at any point. The next one finishes what it left."""
    deleted: Counter[tuple[str, str]] = Counter()
    for wanted in selections:
        after: Row = (-1e18, "")
        limit = FIRST_RUNS
        while page := await runtime.transact(partial(_page, wanted, after, limit), write=False):
            began = time.monotonic()
            deleted.update(await _turn(runtime, partial(_delete, runtime, [id for _, id, _ in page], wanted)))
            # Rows differ in size by a factor of a million, so only the time taken tells how many fit.
            is_quick = time.monotonic() - began < TURN_SECONDS
            after, limit = page[-1], min(2 * limit, MOST_RUNS) if is_quick else max(len(page) // 2, 1)
    return await _clear_up(runtime, deleted)


async def delete(runtime: Runtime, id: str, *, forget: bool) -> Pruned:
    def delete_one(db: Dialect) -> list[tuple[str, str]]:
        if deleted := _delete(runtime, [id], Selection(math.inf, or_parked=True), db):
            return deleted
        if head := RunStore(db).heads([id]).get(id):
            raise Refused(f"Run {id} is {head.state}, and only a run that has ended can be deleted. Cancel it first.")
        if not forget:
            raise NotFound(f"There is no run '{id}'.")
        return []

    def forget_one(db: Dialect) -> None:
        had_results, had_id = KeyStore(db).erase_results(id), PruneStore(db).forget_if_swept(id)
        if not (deleted or had_results or had_id):
            raise NotFound(f"There is no run '{id}', and no record of one.")

    deleted = await runtime.transact(delete_one, write=True)
    if forget:
        await _sweep(runtime)
        await runtime.transact(forget_one, write=True)
    return await _clear_up(runtime, Counter(deleted), has_erased=forget)


def _page(wanted: Selection, after: Row, limit: int, db: Dialect) -> list[Row]:
    rows = PruneStore(db).page(wanted, after, limit)
    totals = accumulate(min(events, LARGE) for _, _, events in rows)
    return [row for row, total in zip(rows, totals, strict=True) if total <= MOST_EVENTS]


def _delete(runtime: Runtime, ids: list[str], wanted: Selection, db: Dialect) -> list[tuple[str, str]]:
    """Gives the flow and state of each. They are judged again under the lock, since one may have been retried."""
    KeyStore(db).held_by(ids)  # for the order of the locks
    rows = PruneStore(db).lock_if_selected(ids, wanted)
    if sizes := {id: events for id, _, _, events in rows}:
        runtime.services.settle_keys(db, sizes)
        relatives.record_deleted(db, runtime.catalog, list(sizes))
        PruneStore(db).delete_locked(sizes, runtime.clock())
    return [(flow, state) for _, flow, state, _ in rows]


async def _turn(runtime: Runtime, work: Callable[[Dialect], T]) -> T:
    result = await runtime.transact(work, write=True)
    await asyncio.sleep(PAUSE_SECONDS)
    return result


async def _sweep(runtime: Runtime) -> bool:
    def sweep_some(run: str, db: Dialect) -> bool:
        return PruneStore(db).sweep_some(run)

    unswept = await runtime.transact(lambda db: PruneStore(db).unswept(), write=False)
    for run in unswept:
        while not await _turn(runtime, partial(sweep_some, run)):
            pass
    return bool(unswept)


async def _clear_up(runtime: Runtime, deleted: Counter[tuple[str, str]], *, has_erased: bool = False) -> Pruned:
    has_erased |= await _sweep(runtime)  # first, or a large run's own payloads would keep its artifacts
    artifacts = runtime.services.artifacts
    unneeded, kept = await off_loop(artifacts.unneeded)
    for row in unneeded:
        await off_loop(artifacts.delete, [row])
    in_wal = bool(has_erased or deleted or unneeded) and not await off_loop(_empty_wal, runtime.address)
    groups = [RunCount(*group, runs) for group, runs in sorted(deleted.items())]
    return Pruned(deleted.total(), groups, len(unneeded), kept, in_wal)


def _empty_wal(url: str) -> bool:
    if url.startswith(POSTGRES_SCHEMES):
        return True
    with closing(Sqlite(sqlite_path(url), create=False)) as db:
        return db.empty_wal()
