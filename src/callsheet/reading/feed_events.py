"""A run's events from any point on, with the spans and durations that depend on earlier ones."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, groupby
from operator import attrgetter, itemgetter

from callsheet import paths
from callsheet.core.commands import span_id
from callsheet.core.events import Event
from callsheet.core.run import RunHead
from callsheet.flow.values import JsonObject
from callsheet.reading.views import EventView
from callsheet.states import CREATED, FINISHED, RUNNING
from callsheet.store.feed import FeedStore
from callsheet.store.runs import RunStore


def parent_span_id(head: RunHead, path: str, round: int, parent_round: int) -> str | None:
    """A run that is retried has a span for each further round, below its first."""
    if path:
        return span_id(head.span_id, paths.parent(path), parent_round)
    return head.span_id if round > 1 else head.parent_span_id


def may_have_restarted(facts: JsonObject) -> bool:
    """In its present round. An attempt that was put off is not counted, but leaves an `error`, if only a null one."""
    return facts.get("attempts", 0) > 1 or "error" in facts


def event_views(store: RunStore, head: RunHead, after: int, limit: int | None = None) -> list[EventView]:
    last = head.seq if limit is None else min(after + limit, head.seq)
    return views_of(store, head, store.events(head.id, after, last)) if after < last else []


def views_of(store: RunStore, head: RunHead, events: Sequence[Event]) -> list[EventView]:
    """Of any of the run's events, in their order."""
    unbroken = [[*map(itemgetter(1), run)] for _, run in groupby(enumerate(events), lambda pair: pair[1].seq - pair[0])]
    tasks = {event.task for stretch in unbroken if stretch[0].seq > 1 for event in stretch}
    stored = _with_parents(store, head.id, tasks)
    starts = _last_starts(store, head.id, stored)
    views = (_views(head, stretch, *_standing(store, head, stretch, stored, starts)) for stretch in unbroken)
    return [*chain.from_iterable(views)]


def views_of_tasks(store: RunStore, head: RunHead, events: Sequence[Event], *, is_by_time: bool) -> list[EventView]:
    """Of all that some tasks had in a part of the log. They tell their own history, but for their parents' rounds.

    A part that was chosen by time may have gaps, where a clock went back.
    """
    feed = FeedStore(store.db)
    first, last, tasks = events[0].seq, events[-1].seq, {event.task for event in events}
    if last - first < len(events) or (is_by_time and feed.has_misdated(head.id, events[0], events[-1])):
        return views_of(store, head, events)
    stored = _with_parents(store, head.id, tasks)
    repeated = {path for path in map(paths.parent, tasks) if stored.get(path, {}).get("round", 1) > 1}
    resets = feed.resets(head.id, repeated, first, last) if repeated else ()
    wanted = {event.seq for event in events}
    merged = sorted([*events, *(reset for reset in resets if reset.seq not in wanted)], key=attrgetter("seq"))
    before = _standing(store, head, merged, stored, _last_starts(store, head.id, stored))
    return [view for view in _views(head, merged, *before) if view.seq in wanted]


def _with_parents(store: RunStore, run: str, tasks: set[str]) -> dict[str, JsonObject]:
    rows = store.tasks(run, tasks | set(map(paths.parent, tasks))) if tasks else []
    return {path: facts for path, _, facts in rows}


def every_view(store: RunStore, head: RunHead) -> Iterator[EventView]:
    """Read as they are taken."""
    return _views(head, FeedStore(store.db).forwards(head.id), {}, {})


def _views(
    head: RunHead, events: Iterable[Event], rounds: dict[str, int], started: dict[str, float]
) -> Iterator[EventView]:
    span_of = lru_cache(256)(partial(span_id, head.span_id))
    for event in events:
        path, time, source, target = event.task, event.time, event.source, event.target
        round_ = rounds[path] = event.round
        if event.type == "start" and ("ticket" in event.facts or path not in started):
            started[path] = time
        took = None
        if (source == RUNNING or target in FINISHED) and path in started:
            took = round(1000 * (time - started[path]), 3)
        if target == CREATED:
            started.pop(path, None)
        span, parent = span_of(path, round_), paths.parent(path)
        above = span_of(parent, rounds.get(parent, 1)) if path else parent_span_id(head, path, round_, 1)
        place = (head.id, head.flow, event.seq, time, head.trace_id, span, above)
        yield EventView(*place, path, round_, event.kind, event.type, source, target, took, event.actor, event.facts)


def _begins_anew(event: Event) -> bool:
    """No duration runs from before it."""
    return CREATED in (event.source, event.target) or (event.type == "start" and "ticket" in event.facts)


def _last_starts(store: RunStore, run: str, stored: Mapping[str, JsonObject]) -> dict[str, tuple[int, float]]:
    """For each task whose last attempt may not be its first, the seq and time at which that began."""
    restarted = {path: it for path, it in stored.items() if it.get("ticket") and may_have_restarted(it)}
    # A late result of a silent attempt puts that one's ticket back.
    tickets = {path: it["ticket"] for path, it in restarted.items() if "silent" not in it}
    if not tickets:
        return {}
    feed, times = FeedStore(store.db), {}
    periods = feed.periods(run, tickets.values())
    for path, ticket in tickets.items():
        before, own = periods[ticket]
        started, is_only = stored[path].get("started", 0.0), stored[path].get("attempts", 0) <= 1
        if (is_only and before < started < own) or started == own:  # so it was the first after all
            times[ticket] = started
    if restarts := periods.keys() - times.keys():
        times |= feed.times(run, restarts)
    return {path: (ticket, times[ticket]) for path, ticket in tickets.items()}


def _standing(
    store: RunStore,
    head: RunHead,
    events: Sequence[Event],
    stored: Mapping[str, JsonObject],
    last_starts: Mapping[str, tuple[int, float]],
) -> tuple[dict[str, int], dict[str, float]]:
    """The round and latest start, just before these events, of the tasks that they involve, which had no others.

    The snapshot gives nearly all of it. The log is read backwards only for a task that has started again since.
    """
    after = events[0].seq - 1
    if not after:
        return {}, {}
    first = {event.task: event for event in reversed(events)}
    rounds = {path: event.round - (event.target == CREATED) for path, event in first.items()}
    started: dict[str, float] = {}
    sought = set()
    for path in set(map(paths.parent, first)) - first.keys():
        facts = stored.get(path, {})
        if facts.get("round", 1) == 1 or events[-1].seq == head.seq:
            rounds[path] = facts.get("round", 1)
        elif (round_ := _round_after(facts, after)) is not None:
            rounds[path] = round_
        else:
            sought.add(path)
    for path in _timed_from_earlier(events):
        facts = stored.get(path, {})
        if path in last_starts and last_starts[path][0] <= after:
            started[path] = last_starts[path][1]
        elif (only_start := facts.get("past_rounds", {}).get(str(rounds[path]), [None])[0]) is not None:
            started[path] = only_start
        elif facts.get("round", 1) != rounds[path] or may_have_restarted(facts):
            sought.add(path)
        elif "started" in facts:
            started[path] = facts["started"]
    earlier = FeedStore(store.db).backwards(head.id, after, sought) if sought else ()
    for event in earlier:
        rounds.setdefault(event.task, event.round)
        if event.type == "start" and event.task in first:
            started[event.task] = event.time
        if event.task not in first or _begins_anew(event):
            sought.remove(event.task)
            if not sought:
                break
    return rounds, started


def _round_after(facts: JsonObject, seq: int) -> int | None:
    """None if it is not among the rounds that the task keeps."""
    opened: dict[int, float] = {1: 0, facts["round"] + 1: math.inf}
    opened |= {int(number) + 1: at for number, (_, at) in facts.get("past_rounds", {}).items()}
    return next((number for number, at in opened.items() if at <= seq < opened.get(number + 1, 0)), None)


def _timed_from_earlier(events: Sequence[Event]) -> set[str]:
    """The tasks with a duration among these events that runs from a start before them."""
    timed, begun = set(), set()
    for event in events:
        if _begins_anew(event):
            begun.add(event.task)
        elif (event.source == RUNNING or event.target in FINISHED) and event.task not in begun:
            timed.add(event.task)
    return timed
