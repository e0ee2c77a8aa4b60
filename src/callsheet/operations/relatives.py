"""What a fork or a retry must know of a run's family, and proof at its commit that this is still so."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from callsheet.catalog.versions import Catalog
from callsheet.core import family, inputs
from callsheet.core.decide import decide
from callsheet.core.run import Run
from callsheet.errors import Refused
from callsheet.flow.definition import Definition
from callsheet.flow.values import JsonObject
from callsheet.reading import inspection
from callsheet.runtime.requests import Request
from callsheet.runtime.runtime import Runtime
from callsheet.states import OPEN
from callsheet.store import restores
from callsheet.store.dialect import Dialect
from callsheet.store.families import FamilyStore
from callsheet.store.runs import RunStore

MOST_TRIES = 5


class Moved(Refused):
    def __init__(self, run: str) -> None:
        super().__init__(f"Run {run} keeps changing, so its writes cannot be told. Pause it, and try again.")


@dataclass
class Relatives:
    """`seqs` has the last event of each run that must not have moved on."""

    run: str
    members: frozenset[str]
    writes: list[family.Write] = field(default_factory=list)
    approved_again: list[str] = field(default_factory=list)  # the whole run, once a relative's approver has said no
    signers: list[JsonObject] = field(default_factory=list)
    seqs: dict[str, int] = field(default_factory=dict)

    def take_in(self, run: Run) -> None:
        """An unfinished run may go on, since all that it could still do has been counted."""
        if run.root.state not in OPEN or run.root.stop is not None:
            self.seqs[run.id] = run.head.seq

    def confirm(self, runs: Mapping[str, Run], db: Dialect, now: float) -> None:
        if FamilyStore(db).relatives(self.run).keys() != self.members:
            raise Moved(self.run)
        for id, seq in self.seqs.items():
            if id in runs:
                decide(runs[id], inputs.Tick(), now)
            if id not in runs or runs[id].head.seq != seq:
                raise Moved(id)


def look_up(store: RunStore, catalog: Catalog, id: str) -> Relatives:
    members = FamilyStore(store.db).relatives(id)
    found = Relatives(id, frozenset(members))
    for member, left in members.items():
        if left is None:
            found.take_in(run := inspection.load(store, catalog, member))
            left = family.Record.of(run)
        found.writes += left.writes
        found.signers += left.signers
        if left.has_refused:
            found.approved_again = [""]
    return found


def predates_restore(store: RunStore, run: Run) -> bool:
    """Whether it may have gone further in the database of which this is a copy, and nobody has let it go on."""
    root, restored_at = run.root, restores.last_time(store.db)
    return root.restored or (run.head.created <= restored_at and root.vouched_at < restored_at)


async def submit(
    runtime: Runtime, run: str, prepare: Callable[[RunStore], Request], flow: Definition | None = None
) -> str:
    """Plans again if the family has changed between the plan and its commit. Gives the request's run."""
    tries = 0
    while True:
        request, tries = await runtime.read_at_length(prepare, run), tries + 1
        if flow is not None:
            runtime.add(flow)
        try:
            await runtime.submit(request)
            return request.run
        except Moved:
            if tries == MOST_TRIES:
                raise


def record_deleted(db: Dialect, catalog: Catalog, ids: list[str]) -> None:
    """In the transaction that deletes these runs. What they did still counts for the rest of their families."""
    store, families = RunStore(db), FamilyStore(db)
    for id in families.among(ids):
        families.leave(id, family.Record.of(inspection.load(store, catalog, id)))
