"""The register of workers, as people are shown it."""

from callsheet.engine.scheduling.presence import LEASE
from callsheet.flow.values import JsonObject
from callsheet.store.runs import RunStore
from callsheet.store.worker_locks import WorkerLocks
from callsheet.store.workers import WorkerStore


def describe_workers(store: RunStore) -> list[JsonObject]:
    register, locks = WorkerStore(store.db), WorkerLocks(store.db.lock_folder())
    runs, described = register.run_counts(), []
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
