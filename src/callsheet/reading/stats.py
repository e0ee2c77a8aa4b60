"""Success, retries, speed and cost of each flow and node, from its newest runs."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic_core import from_json

from callsheet.catalog.versions import Catalog
from callsheet.core.attempts import add_usage
from callsheet.core.run import RunHead
from callsheet.flow.nodes import Node
from callsheet.flow.values import JsonObject
from callsheet.process.giving_way import paced
from callsheet.reading.node_names import node_at
from callsheet.reading.views import Usage, View
from callsheet.states import CREATED, FAILED, SKIPPED, SUCCEEDED
from callsheet.store.dialect import Row
from callsheet.store.runs import RunStore
from callsheet.store.stats import StatsStore

SAMPLE = 1000  # runs of each flow
MOST_EVENTS = 60_000  # in the default sample of all flows together: about 20,000 tasks


@dataclass(frozen=True, slots=True)
class NodeStats(View):
    """A task that was skipped after a failure, or used its fallback, counts as failed. Times are in seconds."""

    node: str
    kind: str
    label: str | None
    tasks: int
    states: dict[str, int]
    success_rate: float | None
    retries: int
    p50: float | None
    p99: float | None
    usage: Usage


@dataclass(frozen=True, slots=True)
class FlowStats(View):
    """`runs`, `states` and `success_rate` cover the whole period. The rest covers the newest `sampled` runs."""

    flow: str
    runs: int
    states: dict[str, int]
    success_rate: float | None
    sampled: int
    retries: int
    p50: float | None
    p99: float | None
    usage: Usage
    nodes: list[NodeStats]


@dataclass(slots=True)
class _Tally:
    node: Node
    states: Counter[str] = field(default_factory=Counter)
    succeeded: int = 0
    failed: int = 0
    retries: int = 0
    seconds: list[float] = field(default_factory=list)
    usage: JsonObject = field(default_factory=dict)
    first_start: float = math.inf  # after the start of its run

    def add(self, state: str, facts: JsonObject, run_created: float) -> None:
        self.states[state] += 1
        if usage := facts.get("usage"):
            self.usage = add_usage(self.usage, usage)
        if (started := facts.get("started")) is None:  # skipped, or kept from the run that this one was forked from
            return
        self.first_start = min(self.first_start, started - run_created)
        self.retries += max(facts.get("attempts", 0) - 1, 0)
        if state == FAILED or facts.get("fell_back") or (state == SKIPPED and facts.get("error")):
            self.failed += 1
        elif state == SUCCEEDED:
            self.succeeded += 1
        else:
            return
        if (ended := facts.get("ended")) is not None:
            self.seconds.append(max(ended - started, 0.0))


def flow_stats(
    store: RunStore, catalog: Catalog, flow: str | None, since: float, sample: int | None, *, nodes: bool = True
) -> list[FlowStats]:
    """With no `sample`, it takes SAMPLE runs of each flow, and fewer where they are large.

    Without `nodes` it reads one row of each run, and leaves out retries and usage too.
    """
    counting = StatsStore(store.db)
    states: dict[str, dict[str, int]] = defaultdict(dict)
    for name, state, count in counting.run_counts(flow, since):
        states[name][state] = count
    found = []
    for name in sorted(states):
        newest = counting.newest_runs(name, since, sample or SAMPLE)
        if sample is None:
            newest = _within(newest, MOST_EVENTS // len(states))
        found.append(_summarize(store, catalog, name, states[name], newest, nodes=nodes))
    return found


def run_stats(store: RunStore, catalog: Catalog, head: RunHead) -> FlowStats:
    row = (head.id, head.flow_hash, head.seq, head.created)
    return _summarize(store, catalog, head.flow, {head.state: 1}, [row], nodes=True)


def _within(runs: list[Row], events: int) -> list[Row]:
    for number, run in enumerate(runs, 1):
        events -= run[2]
        if events <= 0:
            return runs[:number]
    return runs


def _summarize(
    store: RunStore, catalog: Catalog, flow: str, states: dict[str, int], runs: list[Row], *, nodes: bool
) -> FlowStats:
    known = {id: (catalog.version(version, store).root, created) for id, version, _, created in runs}
    tallies: dict[str, _Tally] = {}
    for run, path, state, facts in paced(StatsStore(store.db).tasks_of(known, only_roots=not nodes)):
        if state != CREATED or "usage" in facts:
            root, created = known[run]
            name, node = node_at(root, path)
            tally = tallies.get(name) or tallies.setdefault(name, _Tally(node))
            tally.add(state, from_json(facts), created)
    whole = tallies.pop("", None)
    usage: JsonObject = {}
    for tally in tallies.values():
        usage = add_usage(usage, tally.usage)
    p50, p99 = _percentiles(whole.seconds if whole else [])
    return FlowStats(
        *(flow, sum(states.values()), states, _rate(states.get(SUCCEEDED, 0), states.get(FAILED, 0)), len(runs)),
        retries=sum(tally.retries for tally in tallies.values()),
        p50=p50,
        p99=p99,
        usage=Usage(**usage),
        nodes=[_node_stats(*pair) for pair in sorted(tallies.items(), key=lambda pair: (pair[1].first_start, pair[0]))],
    )


def _node_stats(name: str, tally: _Tally) -> NodeStats:
    p50, p99 = _percentiles(tally.seconds)
    return NodeStats(
        *(name, tally.node.kind, tally.node.label, tally.states.total(), dict(tally.states)),
        success_rate=_rate(tally.succeeded, tally.failed),
        retries=tally.retries,
        p50=p50,
        p99=p99,
        usage=Usage(**tally.usage),
    )


def _rate(succeeded: int, failed: int) -> float | None:
    return succeeded / (succeeded + failed) if succeeded or failed else None


def _percentiles(seconds: Sequence[float]) -> tuple[float | None, float | None]:
    """By nearest rank, so each is a time that some task took."""
    ordered = sorted(seconds)
    p50, p99 = (ordered[math.ceil(len(ordered) * share / 100) - 1] if ordered else None for share in (50, 99))
    return p50, p99
