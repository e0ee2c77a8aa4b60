"""The approvals behind a turn of an adapted agent."""

from __future__ import annotations

from callsheet.core.approvals import guards
from callsheet.core.demands import takes_turns
from callsheet.core.run import Run
from callsheet.core.task import Task


def granted_earlier(run: Run, task: Task, by_seq: int) -> list[Task]:
    """Those last given before a turn that has none of its own. A graph asks in one node, and acts in a later one."""
    if not takes_turns(task):
        return []
    this, loop = task.ancestors()[:2]
    found: list[Task] = []
    for index in reversed(range(int(this.key))):
        turn = run.child(run.child(loop, index), "run")
        if not (found or run.output(turn).get("leads_on")):
            break
        given = guards.granted(run, turn, by_seq)
        if found and not given:
            break
        found += given
    return found
