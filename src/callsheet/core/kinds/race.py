"""The first entrant to succeed. The others are cancelled, and undone if they say how."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.core import failure
from callsheet.core.states import SUCCEEDED
from callsheet.core.task import Task
from callsheet.flow.nodes import Race

if TYPE_CHECKING:
    from callsheet.core.decision import Decision


def enter(d: Decision, task: Task, node: Race) -> None:
    entrants = _entrants(d, task, node)
    if not any(entrant.state == SUCCEEDED for entrant in entrants):
        for entrant in entrants:
            d.offer(entrant)
    child_finished(d, task, node, entrants[0])


def child_finished(d: Decision, task: Task, node: Race, child: Task) -> None:
    entrants = _entrants(d, task, node)
    winners = [entrant for entrant in entrants if entrant.state == SUCCEEDED]
    if winners:
        for loser in list(task.open.values()):
            failure.halt(d, loser, interrupt=True)
    if task.open or task.stop:
        return
    if winners:
        d.complete(task, d.run.output(min(winners, key=lambda winner: winner.completed or 0)))
    else:
        none_ran = {"type": "NoWinner", "message": "every entrant of the race was skipped"}
        error = next((entrant.error for entrant in entrants if entrant.error), None)
        failure.fail(d, task, error or failure.keep_error(d, task, none_ran))


def _entrants(d: Decision, task: Task, node: Race) -> list[Task]:
    return d.run.children(task, range(len(node.entrants)))
