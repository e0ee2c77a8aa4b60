"""The first entrant to succeed. The others are cancelled, and undone if they say how."""

from __future__ import annotations

from callsheet.core import doubt, failure, keys, writes
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Approval, Race, Sleep, Wait
from callsheet.states import CANCELLED, SUCCEEDED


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
        if hidden := _hidden_write(d.run, winner, entrants):
            d.note(task, "doubt", hides=hidden.path)
            doubt.bar_what_follows(d, task)
        d.complete(task, d.run.output(winner))
    else:
        none_ran = {"type": "NoWinner", "message": "every entrant of the race was skipped"}
        error = next((entrant.error for entrant in entrants if entrant.error), None)
        failure.fail(d, task, error or failure.keep_error(d, task, none_ran))


def _hidden_write(run: Run, winner: Task, entrants: list[Task]) -> Task | None:
    """A timer that beats a write tells the flow that nothing was done, so what follows may do the job again.

    A write that a loser had made before it began to wait is no news, as when a question goes unanswered.
    """
    for loser in (each for each in entrants if each is not winner and writes.possible(each.node)):
        waits = (each for each in run.below(loser) if isinstance(each.node, Wait | Sleep | Approval))
        was_waiting = any(each.state == CANCELLED and (each.ended or 0.0) >= (winner.ended or 0.0) for each in waits)
        made = writes.perhaps_standing(run, loser)
        hidden = [each for each in made if not (was_waiting and 0 < (each.completed or 0) < (winner.completed or 0))]
        if (hidden := hidden or keys.left_to_others(run, loser)) and not writes.standing(run, winner):
            return hidden[0]
    return None


def _entrants(d: Decision, task: Task, node: Race) -> list[Task]:
    return d.run.children(task, range(len(node.entrants)))
