"""Real committers on a real database, in virtual time. A script stands in for the executors."""

import heapq
import itertools
import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import callsheet as cs
from callsheet.catalog.versions import Catalog
from callsheet.core import inputs
from callsheet.core.commands import Outcome
from callsheet.executors.threads import Threads
from callsheet.flow.define import define
from callsheet.flow.values import decode
from callsheet.operations.breakers import close_breaker
from callsheet.reading import inspection
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.committer import Committer
from callsheet.runtime.scheduling.placement import Placement
from callsheet.runtime.scheduling.run_cache import RunCache
from callsheet.runtime.starts import start_request
from callsheet.store.connect import connect
from callsheet.store.limits import GateStore
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerStore

EPOCH = 1_800_000_000.0
OK = Outcome("succeeded", b"1")


def failing(status="transient", retry_after=None):
    return Outcome(status, error={"type": "Down", "message": "no"}, retry_after=retry_after)


@cs.step(idempotent=True)
async def work(value: Any) -> Any:
    raise AssertionError("the rig answers in this step's place")


def fan_out(resource, name=None, **keys):
    do = {"call": "work", "with": {"value": "${item}"}, "resource": resource, "timeout": "1h"} | keys
    nodes = {"each": {"map": "${input.items}", "concurrency": 1000, "do": do}}
    return define({"flow": name or resource, "input": {"items": "list[int]"}, "nodes": nodes}, steps={"work": work})


@dataclass
class Call:
    time: float
    worker: str
    resource: str
    run: str
    item: int
    attempt: int
    ended: float = math.inf


def busiest_second(calls):
    times = sorted(call.time for call in calls)
    return max(bisect_left(times, time + 0.9999) - place for place, time in enumerate(times))


def most_at_once(calls):
    changes = sorted([(call.time, 1) for call in calls] + [(call.ended, -1) for call in calls])
    return max(itertools.accumulate(change for _, change in changes))


class Rig:
    """`answer(call)` gives each attempt's outcome, and `takes(call)` its duration. Times count from 0."""

    def __init__(self, url):
        self.db = connect(url)
        if url.startswith("sqlite"):
            self.db.query("pragma synchronous = off")
        self.store = RunStore(self.db)
        self.gates = GateStore(self.db)
        self.now = EPOCH
        self.calls = []
        self.workers = []
        self.answer = lambda call: OK
        self.takes = lambda call: 0.01
        self.after_commit = lambda: None
        self.hints = True
        self._due = []
        self._order = itertools.count()

    def serve(self, *flows, workers=1, **config):
        self.flows = flows
        self.catalog = Catalog(flows, cs.Config.parse(config), Threads())
        for _ in range(workers):
            committer = Committer(Placement(RunCache(self.store, self.catalog)), None)
            committer.runs.worker, committer.runs.may_start = f"w{next(self._order)}", True
            WorkerStore(self.db).register(
                committer.runs.worker, "test", 0, None, {flow.hash: flow.name for flow in flows}
            )
            self.workers.append(committer)

    def start(self, id, items=1, *, flow=0, at=0.0, worker=0, priority=0):
        when = max(EPOCH + at, self.now)
        request = start_request(self.flows[flow], {"items": list(range(items))}, id, priority, None, None, when)
        self._later(when, self.workers[worker], request)

    def send(self, request, *, worker=0):
        self._later(self.now, self.workers[worker], request)

    def kill(self, committer):
        self.workers.remove(committer)
        WorkerStore(self.db).retire(dead=[committer.runs.worker], lease=1e9, now=self.now)

    def reset(self, name, user="ana"):
        held = close_breaker(self.db, name, user, self.now)
        self._hint()
        for run in sorted(held):
            self.send(Request(run, inputs.Release(("breaker",)), needs_lock=True))

    def show(self, id):
        return inspection.run_view(self.store, self.catalog, id, None, self.now)

    def states(self):
        return {state for (state,) in self.db.query("select distinct state from runs")}

    def breaker(self, name):
        return self.gates.all()[name].state if name in self.gates.all() else "closed"

    def run(self, until=600.0):
        """Until nothing more can happen by that time. Returns the time reached."""
        commits_at_this_time = 0
        while (soonest := self._soonest()) <= EPOCH + until:
            commits_at_this_time = 0 if soonest > self.now else commits_at_this_time + 1
            assert commits_at_this_time < 100, "a worker spins"
            self.now = max(self.now, soonest)
            arrived = []
            while self._due and self._due[0][0] <= self.now:
                arrived.append(heapq.heappop(self._due))
            for committer in self.workers:
                self._turn(committer, [request for _, _, to, request in arrived if to is committer])
        if soonest < math.inf:
            self.now = EPOCH + until
        return self.now - EPOCH

    def _soonest(self):
        times = [self.now if committer.has_work() else committer.next_dispatch for committer in self.workers]
        ((timer,),) = self.db.query("select min(wake_at) from runs")
        self._timer = math.inf if timer is None else timer
        return min(*times, self._timer, self._due[0][0] if self._due else math.inf)

    def _turn(self, committer, requests):
        if self._timer <= self.now:
            due = self.store.due(committer.runs.worker, self.catalog.names, None, self.now, 256)
            requests += [Request(run, inputs.Tick(), needs_lock=True) for run, _ in due]
        if not (requests or committer.has_work() or committer.next_dispatch <= self.now):
            return
        batch = committer.commit(requests, self.now)
        for attempt in batch.started:
            command = attempt.command
            item = decode(command.inputs)["value"]
            call = Call(self.now - EPOCH, committer.runs.worker, attempt.resource, command.run, item, command.attempt)
            self.calls.append(call)
            ends = self.now + self.takes(call)
            call.ended = ends - EPOCH
            report = inputs.Report(command.task, command.ticket, self.answer(call))
            self._later(ends, committer, Request(command.run, report, attempt=attempt))
        if batch.gates_changed:
            self._hint(but=committer)
        self.after_commit()

    def _hint(self, but=None):
        for committer in self.workers:
            if self.hints and committer is not but:
                committer.dispatcher.gates.look_again()

    def _later(self, time, committer, request):
        heapq.heappush(self._due, (time, next(self._order), committer, request))
