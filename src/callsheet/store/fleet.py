"""What the fleet keeps in the database: which runs have work for which queue, and where executors have attempts.

Both are written under the run's lock, in the transaction that writes its tasks. The tasks are the truth.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from callsheet.core.run import RunHead
from callsheet.flow.nodes import Call, Work
from callsheet.flow.values import digest
from callsheet.store.dialect import Dialect
from callsheet.store.schema import rows_for
from callsheet.store.workers import WorkerRow

POINTERS = rows_for("pointers", "id run queue step flow need rank published taken")
CLAIMS = rows_for("remote_claims", "run worker", "on conflict do nothing")
_POINTER = "id, run, queue, step, flow, need"
_GONE = "worker not in (select id from workers where gone = 0)"


@dataclass(frozen=True, slots=True)
class Pointer:
    """A run has due work of one step on one queue. `need` names that step in that version of the flow."""

    id: str
    run: str
    queue: str
    step: str
    flow: str
    need: str

    @classmethod
    def to(cls, head: RunHead, queue: str, step: str) -> Pointer:
        id = digest(f"{head.id}\0{queue}\0{step}".encode(), 16)
        return cls(id, head.id, queue, step, head.flow, f"{head.flow_hash}:{step}")

    def is_for(self, worker: WorkerRow) -> bool:
        post = worker.post
        if post is None or not worker.taking:
            return False
        return self.queue in post.queues and self.flow in worker.flows.values() and self.need not in post.lacks


def step_of(node: Work) -> str:
    return node.step.name if isinstance(node, Call) else node.resource


class FleetStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def of_runs(self, runs: Collection[str]) -> list[Pointer]:
        return self._pointers("run", runs)

    def find(self, ids: Collection[str]) -> list[Pointer]:
        return self._pointers("id", ids)

    def _pointers(self, column: str, values: Collection[str]) -> list[Pointer]:
        sql = f"select {_POINTER} from pointers where {column} {self.db.among} order by rank"
        return [Pointer(*row) for row in self.db.query(sql, self.db.listed(values))]

    def add(self, ranked: Sequence[tuple[Pointer, float]], now: float) -> None:
        rows = [(p.id, p.run, p.queue, p.step, p.flow, p.need, rank, now, 0.0) for p, rank in ranked]
        self.db.insert([(POINTERS, rows)])

    def remove(self, ids: Collection[str]) -> None:
        self.db.query(f"delete from pointers where id {self.db.among}", self.db.listed(ids))

    def any_waiting(self) -> bool:
        return bool(self.db.query("select 1 from pointers limit 1"))

    def renew_stale(self, queue: str, published_before: float, now: float, limit: int) -> list[Pointer]:
        """Only among the first of the queue, so that all processes together publish at most `limit` in a period."""
        rows = self.db.query(
            "update pointers set published = ? where published <= ? and id in "
            f"(select id from pointers where queue = ? order by rank limit ? {self.db.skip_locked}) "
            f"returning {_POINTER}",
            *(now, published_before, queue, limit),
        )
        return [Pointer(*row) for row in rows]

    def take(
        self, queue: str, flows: Collection[str], but_needs: Collection[str], hide_for: float, limit: int
    ) -> list[Pointer]:
        """The most urgent. They are hidden for a moment, only so that two executors do not load the same runs."""
        db = self.db
        rows = db.query(
            f"update pointers set taken = {db.now} where id in (select id from pointers where queue = ? "
            f"and taken < {db.now} - ? and flow {db.among} and not need {db.among} "
            f"order by rank limit ? {db.skip_locked}) returning {_POINTER}",
            *(queue, hide_for, db.listed(flows), db.listed(but_needs), limit),
        )
        return [Pointer(*row) for row in rows]

    def note_claims(self, worker: str, held: Collection[str], ended: Collection[str]) -> None:
        if held:
            self.db.insert([(CLAIMS, [(run, worker) for run in held])])
        if ended:
            sql = f"delete from remote_claims where run {self.db.among} and worker = ?"
            self.db.query(sql, self.db.listed(ended), worker)

    def orphans(self, limit: int) -> list[str]:
        """Runs in which an executor that is gone had attempts."""
        sql = (
            f"select run from remote_claims where {_GONE} and (select parked from runs where id = run) is null limit ?"
        )
        return [run for (run,) in self.db.query(sql, limit)]

    def forget_orphans(self, runs: Collection[str]) -> None:
        """Before recovering their attempts, which then sees at least these executors as gone."""
        self.db.query(f"delete from remote_claims where run {self.db.among} and {_GONE}", self.db.listed(runs))
