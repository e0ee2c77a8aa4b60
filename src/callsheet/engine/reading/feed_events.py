"""A run's events from any point on, with the spans and durations that depend on earlier ones."""

from __future__ import annotations

from callsheet.core import paths
from callsheet.core.commands import span_id
from callsheet.core.events import Event
from callsheet.core.run import RunHead
from callsheet.core.states import CREATED, FINISHED, RUNNING
from callsheet.engine.views import EventView
from callsheet.store.feed import FeedStore
from callsheet.store.runs import RunStore


def parent_span_id(head: RunHead, path: str, round: int, parent_round: int) -> str | None:
    """A run that is retried has a span for each further round, below its first."""
    if path:
        return span_id(head.span_id, paths.parent(path), parent_round)
    return head.span_id if round > 1 else head.parent_span_id


def event_views(store: RunStore, head: RunHead, after: int) -> list[EventView]:
    events = store.events(head.id, after) if after < head.seq else []
    rounds, started = _standing(store, head.id, after, events) if after > 0 and events else ({}, {})
    views = []
    for seq, time, path, round_, kind, type, source, target, actor, facts in events:
        rounds[path] = round_
        if type == "start" and ("ticket" in facts or path not in started):
            started[path] = time
        took = None
        if (source == RUNNING or target in FINISHED) and path in started:
            took = round(1000 * (time - started[path]), 3)
        if target == CREATED:
            started.pop(path, None)
        span = span_id(head.span_id, path, round_)
        above = parent_span_id(head, path, round_, rounds.get(paths.parent(path), 1))
        place = (head.id, head.flow, seq, time, head.trace_id, span, above)
        views.append(EventView(*place, path, round_, kind, type, source, target, took, actor, facts))
    return views


def _standing(store: RunStore, run: str, after: int, later: list[Event]) -> tuple[dict[str, int], dict[str, float]]:
    """The round and latest start, just after event `after`, of the tasks that the `later` events involve.

    The snapshot gives nearly all of it. The log is read backwards only for a task that has started again.
    """
    first = {event.task: event for event in reversed(later)}
    under_way = {path for path, event in first.items() if CREATED not in (event.source, event.target)}
    stored = {path: facts for path, _, facts in store.tasks(run, under_way | set(map(paths.parent, first)))}
    rounds = {path: facts.get("round", 1) for path, facts in stored.items()}
    rounds |= {path: event.round - (event.target == CREATED) for path, event in first.items()}
    started, sought = {}, set()
    for path in under_way:
        facts = stored.get(path, {})
        if facts.get("round", 1) != rounds[path] or facts.get("attempts", 0) > 1:
            sought.add(path)
        elif "started" in facts:
            started[path] = facts["started"]
    for _, time, path, _, _, type, source, target, _, facts in (
        FeedStore(store.db).backwards(run, after) if sought else ()
    ):
        if path in sought:
            if type == "start":
                started[path] = time
            if CREATED in (source, target) or (type == "start" and "ticket" in facts):
                sought.remove(path)
                if not sought:
                    break
    return rounds, started
