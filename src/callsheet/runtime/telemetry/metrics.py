"""Prometheus metrics. Counters cover what this process committed, and gauges are read from the database."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from callsheet.config import Config
from callsheet.flow.nodes import Agent, Work
from callsheet.reading.intervals import QUEUE, WORK, Ended, Spent, Stretch
from callsheet.reading.node_names import node_at
from callsheet.runtime.telemetry.observer import Commit
from callsheet.states import READY
from callsheet.store.limits import CLOSED, GLOBAL, OPEN, STOPPED, GateStore
from callsheet.store.pool import Pool
from callsheet.store.stats import StatsStore
from callsheet.store.workers import LEASE, WorkerStore

SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30, 120, 600, 3600, 86400)


class Metrics(Collector):
    def __init__(self, config: Config, pool: Pool, catch_up: Callable[[], None]) -> None:
        self._config = config
        self._pool = pool
        self._catch_up = catch_up
        self._scraping = threading.Lock()  # each reads every open task, and steps need the pool's other connections
        self.registry = registry = CollectorRegistry()
        registry.register(self)  # first, so that the counters have caught up when they are read

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"callsheet_{name}", text, ("flow", *labels), registry=registry)

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(f"callsheet_{name}_seconds", text, ("flow", *labels), registry=registry, buckets=SECONDS)

        self._runs = counter("runs_ended", "Runs that ended.", "state")
        self._tasks = counter("tasks_ended", "Tasks that ended.", "node", "state")
        self._attempts = counter("attempts", "Attempts that ended.", "node", "outcome")
        self._retries = counter("retries", "Attempts that started after a task's first.", "node")
        self._calls = counter("model_calls", "Requests to models.", "node", "model")
        self._tokens = counter("tokens", "Tokens that models took in and gave out.", "node", "model", "direction")
        self._cost = counter("cost", "What models cost, where their price is known.", "node", "model")
        self._delay = histogram("queue_delay", "From an attempt being due to its start.", "resource")
        self._attempt_time = histogram("attempt", "From an attempt's start to its end.", "node")
        self._run_time = histogram("run", "From a run's start to its end.")

    def count(self, commit: Commit) -> None:
        flow = commit.head.flow
        for it in commit.found:
            name, node = node_at(commit.root, it.task)
            if isinstance(it, Spent):
                self._count_usage(it, flow, name, node.model if isinstance(node, Agent) else "")
            elif isinstance(it, Ended) and it.task:
                self._tasks.labels(flow, name, it.state).inc()
            elif isinstance(it, Ended):
                self._runs.labels(flow, it.state).inc()
                self._run_time.labels(flow).observe(max(it.ended - it.started, 0))
            elif isinstance(node, Work):
                self._count_stretch(it, flow, name, node)

    def _count_stretch(self, stretch: Stretch, flow: str, name: str, node: Work) -> None:
        if stretch.kind == QUEUE and stretch.ending == "start":
            self._delay.labels(flow, node.resource).observe(stretch.ended - stretch.started)
            self._retries.labels(flow, name).inc(stretch.attempt > 1)
        elif stretch.kind == WORK and stretch.reason != "check":
            self._attempts.labels(flow, name, stretch.outcome).inc()
            self._attempt_time.labels(flow, name).observe(stretch.ended - stretch.started)

    def _count_usage(self, spent: Spent, *labels: str) -> None:
        self._calls.labels(*labels).inc(spent.usage.get("model_calls", 0))
        for direction in ("input", "output"):
            self._tokens.labels(*labels, direction).inc(spent.usage.get(f"{direction}_tokens", 0))
        if "cost" in spent.usage:
            self._cost.labels(*labels).inc(spent.usage["cost"])

    def collect(self) -> Iterator[GaugeMetricFamily]:
        self._catch_up()
        with self._scraping, self._pool.transaction(write=False) as db:
            unfinished, gates, workers = StatsStore(db).open_tasks(), GateStore(db).all(), WorkerStore(db).present()
        runs = _gauge("runs", "Unfinished runs.", "flow", "state")
        tasks = _gauge("tasks", "Unfinished tasks.", "flow", "state", "reason")
        depth = _gauge("queue_depth", "Tasks that wait to start, back-off included.", "flow")
        of_runs: dict[tuple[str, str], int] = {}
        ready = {flow: 0 for worker in workers for flow in worker.flows.values()}
        for flow, run_state, state, reason, count in unfinished:
            if run_state is not None:
                of_runs[flow, run_state] = of_runs.get((flow, run_state), 0) + count
            else:
                tasks.add_metric((flow, state, reason or ""), count)
                ready[flow] = ready.get(flow, 0) + count * (state == READY)
        for labels, count in of_runs.items():
            runs.add_metric(labels, count)
        for flow, count in ready.items():
            depth.add_metric([flow], count)
        breakers = _gauge("breaker", "1 for the state that a breaker is in.", "resource", "state")
        for name in sorted({GLOBAL, *gates, *self._config.resources, *(f"model:{it}" for it in self._config.models)}):
            for state in (CLOSED, OPEN, STOPPED):
                breakers.add_metric(
                    (name or "(global)", state), state == (gates[name].state if name in gates else CLOSED)
                )
        alive = _gauge("workers", "Live workers.")
        alive.add_metric((), sum(worker.silence < LEASE for worker in workers))
        yield from (runs, tasks, depth, breakers, alive)


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"callsheet_{name}", text, labels=labels)
