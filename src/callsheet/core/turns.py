"""The approvals behind a turn of an adapted agent."""

from __future__ import annotations

import sys

from callsheet.core.approvals import guards
from callsheet.core.demands import takes_turns
from callsheet.core.run import Run
from callsheet.core.task import Task


def granted_earlier(run: Run, task: Task, by_seq: int) -> list[Task]:
    """Those of earlier turns that it may act on. A graph asks in one node, and acts in a later one.

    They are the last that were given, in one turn or in several in a row.
    """
    if not takes_turns(task):
        return []
    this, loop = task.ancestors()[:2]
    has_any = bool(guards.granted(run, task, sys.maxsize))
    found: list[Task] = []
    for index in reversed(range(int(this.key))):
        turn = run.child(run.child(loop, index), "run")
        given = guards.granted(run, turn, sys.maxsize)
        if not run.output(turn).get("leads_on") or (has_any and not given):
            break
        has_any |= bool(given)
        found += (each for each in given if guards.given_at(each) <= by_seq)
    return found
