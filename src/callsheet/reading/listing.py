"""Lists of runs, a page at a time."""

from __future__ import annotations

from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass

from callsheet.errors import Refused, did_you_mean
from callsheet.flow.names import check_name
from callsheet.reading.views import RunSummary, View
from callsheet.states import RUN_STATES
from callsheet.store import listing
from callsheet.store.dialect import Dialect
from callsheet.store.overview import flow_names
from callsheet.store.runs import RunStore


@dataclass(frozen=True, slots=True)
class RunPage(View):
    """`next` is the cursor of the following page, or None on the last."""

    runs: list[RunSummary]
    next: str | None


def page_of_runs(
    store: RunStore,
    *,
    flow: str | None = None,
    state: str | None = None,
    id: str | None = None,
    since: float | None = None,
    until: float | None = None,
    cursor: str | None = None,
    limit: int = 50,
) -> RunPage:
    """Newest first. `id` is a run id or a trace id, and the times bound when a run was started."""
    if state is not None and (state := state.upper()) not in RUN_STATES:
        raise Refused(f"A run's state is one of {', '.join(RUN_STATES)}.{did_you_mean(state, RUN_STATES)}")
    for name, subject in (flow, "A flow's name"), (id, "A run id"):
        if name is not None:
            check_name(name, subject)
    wanted = listing.Wanted(flow, state, id, since, until, None if cursor is None else position(cursor))
    limit = max(limit, 0)
    heads = listing.newest(store.db, wanted, limit + 1)
    runs = [RunSummary.of(head) for head in heads[:limit]]
    return RunPage(runs, cursor_at(runs[-1].created, runs[-1].id) if 0 < limit < len(heads) else None)


def cursor_at(time: float, id: str) -> str:
    return urlsafe_b64encode(f"{time!r} {id}".encode()).decode().rstrip("=")


def position(cursor: str) -> tuple[float, str]:
    try:
        time, id = urlsafe_b64decode(f"{cursor}==").decode().split(" ", 1)
        if id.isprintable():
            return float(time), id
    except ValueError:
        pass
    raise Refused("The cursor is not one that a page gave. Pass the page's `next` unchanged.")


def unknown_flow(db: Dialect, flow: str | None) -> str:
    """A sentence if the database has never held this flow, and otherwise nothing."""
    if flow is None or flow in (names := flow_names(db)):
        return ""
    return f"The database has no flow '{flow}'.{did_you_mean(flow, names)}"
