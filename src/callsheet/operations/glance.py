"""The newest runs, with no engine, whose import would take a third of `callsheet ls`'s time."""

import time
from contextlib import closing

from callsheet.reading.listing import page_of_runs, unknown_flow
from callsheet.reading.views import RunSummary
from callsheet.store.connect import connect
from callsheet.store.restoring import hold_if_restored
from callsheet.store.runs import RunStore


def newest_runs(url: str, flow: str | None, state: str | None, limit: int) -> tuple[list[RunSummary], str]:
    """Second comes why there are none, if the flow is unknown."""
    with closing(connect(url, create=False)) as db:
        hold_if_restored(RunStore(db), time.time())
        found = page_of_runs(RunStore(db), flow=flow, state=state, limit=limit).runs
        return found, "" if found else unknown_flow(db, flow)
