"""Events across runs: the latest that match a filter, and then each new one."""

from __future__ import annotations

import heapq
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter

from pydantic_core import to_json

from callsheet.catalog.versions import Catalog
from callsheet.core.events import Event
from callsheet.core.transitions import TRANSITIONS
from callsheet.errors import Refused, did_you_mean
from callsheet.flow.names import check_name
from callsheet.reading.feed_events import event_views, views_of, views_of_tasks
from callsheet.reading.node_names import names_in
from callsheet.reading.views import EventView
from callsheet.store.feed import FeedStore
from callsheet.store.runs import RunStore

RUNS_PER_QUERY = 200
FEW_EVENTS = 500  # a run with more is read from its end, only as far as is needed
OVERLAP = 60.0  # how far a commit's time may lag behind this machine's clock and still be followed
FEW_NODES = 4  # are searched for one by one
_INSTANCE = re.compile(r"\[\d+\]|:[^.\[/]+")
_STEP = re.compile(r"(?=[.\[/])")


@dataclass(frozen=True)
class EventFilter:
    """`node` is a task's path, in which `*` stands for an index or name, or all indexes may be left out.

    `state` is the one that an event leads to.
    """

    run: str | None = None
    flow: str | None = None
    node: str | None = None
    state: str | None = None
    since: float | None = None
    until: float | None = None

    def __post_init__(self) -> None:
        for name, subject in ((self.run, "A run id"), (self.flow, "A flow's name"), (self.node, "A node's name")):
            if name is not None:
                check_name(name, subject)
        if self.state is not None:
            state = self.state.upper()
            if state not in TRANSITIONS:
                raise Refused(f"A task's state is one of {', '.join(TRANSITIONS)}.{did_you_mean(state, TRANSITIONS)}")
            object.__setattr__(self, "state", state)
        if self.node is not None and self.node.count("*") > 8:
            raise Refused("A node's name may hold up to 8 of '*'.")
        if self.period[0] > self.period[1]:
            raise Refused("`since` is later than `until`, so no event could match.")

    @cached_property
    def period(self) -> tuple[float, float]:
        return -math.inf if self.since is None else self.since, math.inf if self.until is None else self.until

    @cached_property
    def pieces(self) -> list[str]:
        """Every matching path begins with the first, and holds the others in this order."""
        node = self.node or ""
        # Only a name without indexes can match a path that has more than it says.
        return re.split(r"\*+" if "[" in node or ":" in node else r"\*+|(?=[./])", node)

    @cached_property
    def words(self) -> list[bytes]:
        """Text that the stored form of every matching event holds, the longest and so the rarest first."""
        return [to_json(piece)[1:-1] for piece in sorted(self.pieces, key=len, reverse=True) if piece]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return _compiled(self.node or "")

    def may_admit(self, name: str) -> bool:
        """Whether a task of the node with this name can match. See `node_at`."""
        if self._pattern.fullmatch(_INSTANCE.sub("", name.replace("[*]", "[0]"))):
            return True
        own, others = _STEP.split(self.node or ""), _STEP.split(name)
        return len(own) == len(others) and all(
            step[:1] == other[:1] if "*" in other else _compiled(step).fullmatch(other)
            for step, other in zip(own, others, strict=True)
        )

    def among(self, events: list[EventView]) -> list[EventView]:
        return [event for event in events if self.admits(event.time, event.task, event.target)]

    def admits_entry(self, entry: Event) -> bool:
        return self.admits(entry.time, entry.task, entry.target)

    def admits(self, time: float, path: str, target: str | None) -> bool:
        if self.state not in (None, target) or not self.period[0] <= time <= self.period[1]:
            return False
        return self.node is None or any(map(self._pattern.fullmatch, (path, _INSTANCE.sub("", path))))


def _compiled(node: str) -> re.Pattern[str]:
    return re.compile(r"[^.\[/]*".join(map(re.escape, re.split(r"\*+", node))))


def latest(store: RunStore, catalog: Catalog, wanted: EventFilter, limit: int) -> list[EventView]:
    """The last `limit` that match, oldest first. It stops at the first run that is too old to have one of them."""
    feed = FeedStore(store.db)
    # A run's own times may not span those of its events, where a clock went back.
    is_named = wanted.run is not None
    runs = (
        feed.changed(wanted.flow, wanted.run, *((-math.inf, math.inf) if is_named else wanted.period))
        if limit > 0
        else []
    )
    best: list[tuple[float, str, int, Event]] = []
    for first in range(0, len(runs), RUNS_PER_QUERY):
        period = best[-1][0] if len(best) >= limit else wanted.period[0], wanted.period[1]
        page = [
            (id, seq) for id, seq, updated in runs[first : first + RUNS_PER_QUERY] if is_named or updated >= period[0]
        ]
        if not page:
            break
        small = [id for id, seq in page if seq <= FEW_EVENTS]
        entries = feed.mentioning(small, wanted.words, wanted.state, period[0]) if small else ()
        best += [(entry.time, id, entry.seq, entry) for id, entry in entries if wanted.admits_entry(entry)]
        best = heapq.nlargest(limit, best)
        for id, seq in page:
            if seq > FEW_EVENTS:
                period = best[-1][0] if len(best) >= limit else period[0], period[1]
                found = islice(_newest_first(store, catalog, id, seq, wanted, period), limit)
                best = heapq.nlargest(limit, [*best, *((entry.time, id, entry.seq, entry) for entry in found)])
    chosen: dict[str, list[Event]] = {}
    for _, id, _, entry in sorted(best, key=lambda each: each[2]):
        chosen.setdefault(id, []).append(entry)
    is_by_seq = wanted.since is None and wanted.until is None and len(runs) == 1 and runs[0][1] > FEW_EVENTS
    views = views_of if wanted.state else partial(views_of_tasks, is_by_time=not is_by_seq)
    return _in_order([views(store, head, chosen[id]) for id, head in store.heads(chosen).items()])


def _newest_first(
    store: RunStore, catalog: Catalog, run: str, last: int, wanted: EventFilter, period: tuple[float, float]
) -> Iterator[Event]:
    """Of a `node`, no more of the log is searched than the lifetimes of the tasks that it may stand for."""
    feed = FeedStore(store.db)
    if (tasks := _few_tasks(store, catalog, run, wanted)) is not None:
        merged = heapq.merge(*(feed.of_task(run, task, last) for task in tasks), key=attrgetter("seq"), reverse=True)
        return filter(wanted.admits_entry, merged)
    tasks = None if wanted.node is None else feed.tasks_like(run, wanted.pieces)
    return filter(wanted.admits_entry, feed.last_mentioning(run, last, tasks, wanted.words, wanted.state, period))


def _few_tasks(store: RunStore, catalog: Catalog, run: str, wanted: EventFilter) -> list[str] | None:
    """The only ones that can match, if the run's flow shows that they are few or none."""
    if (node := wanted.node) is None:
        return None
    if "*" not in node and _INSTANCE.search(node):
        return [node]
    names = [*filter(wanted.may_admit, names_in(catalog.version(store.heads([run])[run].flow_hash, store).root))]
    return None if len(names) > FEW_NODES or any("*" in name for name in names) else names


class Cursor:
    """Commits do not land in the order of their times, so it remembers a seq for each run that changed lately."""

    def __init__(self, wanted: EventFilter, now: float) -> None:
        self._wanted = wanted
        self._horizon = now - OVERLAP
        self.seen: dict[str, int] = {}

    def begin(self, store: RunStore, catalog: Catalog, last: int) -> list[EventView]:
        wanted = self._wanted
        since = self._horizon if wanted.run is None else -math.inf
        self.seen = {id: seq for id, seq, _ in FeedStore(store.db).changed(wanted.flow, wanted.run, since, math.inf)}
        return latest(store, catalog, wanted, last)

    def advance(self, store: RunStore, now: float) -> list[EventView]:
        feed, seen, horizon = FeedStore(store.db), self.seen, self._horizon
        changed = feed.changed(self._wanted.flow, None, horizon, math.inf)
        heads = store.heads([id for id, seq, _ in changed if seq > seen.get(id, 0)])
        new = [
            event_views(store, head, seen.get(id) or feed.last_seq_before(id, horizon)) for id, head in heads.items()
        ]
        self._horizon = max(horizon, now - OVERLAP)
        self.seen = {id: seq for id, seq, updated in changed if updated >= self._horizon}
        return self._wanted.among(_in_order(new))


def _in_order(of_each_run: list[list[EventView]]) -> list[EventView]:
    """By time, but never out of a run's own order."""
    return list(heapq.merge(*of_each_run, key=lambda event: event.time))
