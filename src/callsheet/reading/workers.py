"""The register of workers, as people are shown it."""

from typing import TypedDict

from callsheet.store.runs import RunStore
from callsheet.store.worker_locks import WorkerLocks
from callsheet.store.workers import LEASE, WorkerStore


class FlowVersion(TypedDict):
    name: str
    version: str


class WorkerView(TypedDict):
    id: str
    state: str
    queues: list[str]
    taking_runs: bool
    host: str
    pid: int
    started: float
    seconds_since_seen: float
    runs: int
    flows: list[FlowVersion]


def describe_workers(store: RunStore) -> list[WorkerView]:
    register, locks = WorkerStore(store.db), WorkerLocks(store.db.lock_folder())
    runs = register.run_counts()
    described: list[WorkerView] = []
    for worker in sorted(register.all(), key=lambda worker: worker.started):
        state = "live" if worker.silence < LEASE else "silent"
        described.append(
            {
                "id": worker.id,
                "state": "gone" if worker.gone else "dead" if locks.has_died(worker.id) else state,
                "queues": list(worker.post.queues) if worker.post else [],
                "taking_runs": worker.taking and not worker.gone,
                "host": worker.host,
                "pid": worker.pid,
                "started": worker.started,
                "seconds_since_seen": round(worker.silence, 3),
                "runs": runs.get(worker.id, 0),
                "flows": [{"name": name, "version": version} for version, name in worker.flows.items()],
            }
        )
    return described
