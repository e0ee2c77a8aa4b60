"""The first entrant to succeed. The others are cancelled, and undone if they say how."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.core import doubt, failure, writes
from callsheet.core.states import SUCCEEDED
from callsheet.core.structure import may_wait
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
        winner = min(winners, key=lambda winner: winner.completed or 0)
        _bar_what_follows_a_hidden_write(d, task, winner, entrants)
        d.complete(task, d.run.output(winner))
    else:
        none_ran = {"type": "NoWinner", "message": "every entrant of the race was skipped"}
        error = next((entrant.error for entrant in entrants if entrant.error), None)
        failure.fail(d, task, error or failure.keep_error(d, task, none_ran))


def _bar_what_follows_a_hidden_write(d: Decision, task: Task, winner: Task, entrants: list[Task]) -> None:
    """A timer that beats a write tells the flow that nothing was done, so what follows may do the job again.

    A write that the loser had made before it began to wait is no news, as when a question goes unanswered.
    """
    hidden = (
        write
        for loser in entrants
        if loser is not winner
        for write in writes.standing(d.run, loser)
        if not (may_wait(loser.node) and 0 < (write.completed or 0) < (winner.completed or 0))
    )
    if (write := next(hidden, None)) and not writes.standing(d.run, winner):
        why = f"'{write.path}' lost its race, but was not undone"
        later = ((path, action) for path, node, _ in doubt.following(task) for action in sorted(writes.possible(node)))
        writes.bar(d, [writes.Bar(path, action, why, spares_keys=False) for path, action in later])


def _entrants(d: Decision, task: Task, node: Race) -> list[Task]:
    return d.run.children(task, range(len(node.entrants)))
