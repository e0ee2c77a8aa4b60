"""Runs seeds. A seed fixes the flow, the faults and the order of everything."""

import json
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

from tests.simulation.audit import Audit
from tests.simulation.cluster import Cluster
from tests.simulation.database import FaultyDatabase


class SeedFailed(AssertionError):
    pass


@contextmanager
def scratch_database():
    with tempfile.TemporaryDirectory() as folder, closing(FaultyDatabase(Path(folder, "simulation.db"))) as db:
        yield db


def simulate(seed, db, *, verbose=False):
    """Gives counts of what happened, or raises SeedFailed."""
    db.empty()
    counts, cluster = Counter(), None
    try:
        cluster = Cluster(seed, db, print if verbose else lambda *_: None)
        cluster.storm()
        cluster.calm()
        for run in cluster.people.runs:
            audit = Audit(cluster, run)
            audit.check()
            counts.update(f"event: {event.type}" for event in audit.events)
            counts.update(f"kind: {event.kind}" for event in audit.events if event.type == "succeed")
            counts[f"runs: {audit.root.state}"] += bool(audit.events)
    except Exception as error:
        replay = f"python -m bench.simulate --seed {seed}"
        raise SeedFailed(f"Seed {seed}: {error}\nReplay it with: {replay}") from error
    finally:
        if verbose and cluster:
            _print_history(cluster)
    return counts + cluster.counts


def _print_history(cluster):
    for document in (*(flow.spec for flow in cluster.flow.sub_flows.values()), cluster.flow.document):
        print(json.dumps({key: document[key] for key in ("flow", "nodes")}))
    for run in cluster.people.runs:
        for event in cluster.store.events(run):
            print(run, event.seq, repr(event.task), event.type, event.target or "", event.actor or "", event.facts)
