"""The audit records and notices of an approval. They commit with the events that they tell of."""

from __future__ import annotations

from collections.abc import Iterable

from callsheet.core.decision import Decision
from callsheet.core.inputs import Vote
from callsheet.core.task import Task
from callsheet.flow.nodes import Approval
from callsheet.flow.values import Json, digest, encode


def fingerprint(content: Json, round: int, level: int, advises: str | None) -> str:
    """All that an answer rests on. `advises` is whom the person is asked to advise, or None for a signer."""
    return digest(encode([round, level, advises]) + encode(content))


def audit(
    d: Decision,
    task: Task,
    action: str,
    level: int,
    vote: Vote | None = None,
    edited: str | None = None,
    to: str | None = None,
) -> None:
    """Call it before the action changes what is shown. Without a vote, the engine acted."""
    run = d.run
    comment = d.keep(vote.comment) if vote and vote.comment else None
    channel, to = (vote.channel, vote.to) if vote else (None, to)
    to = run.root.forked_from if action == "inherit" else to
    position = vote and (vote.position if action == "add_signer" else vote.holder)
    advises = task.ballot["delegates"].get(vote.user) if vote and task.ballot else None
    d.note(task, action, act={"channel": channel, "to": to, "comment": comment})
    id = f"{run.id}:{run.head.seq}"
    run.writes["audit", id] = [
        *(id, run.id, run.head.seq, d.now, run.head.flow, task.path, task.round, level + 1, action),
        *(vote.user if vote else None, channel, to, position, comment),
        *(task.shown, fingerprint(run.read(task.shown), task.round, level, advises), edited),
    ]


def notify(d: Decision, task: Task, node: Approval, kind: str, people: Iterable[str] | None) -> None:
    """With None for `people`, anyone may decide, and each channel gets one notice addressed to nobody."""
    run = d.run
    for person in [None] if people is None else list(people):
        for channel in node.notify:
            id = digest(f"{run.id}\0{run.head.seq}\0{channel}\0{person}".encode())
            row = [id, run.id, run.head.flow, task.path, task.round, kind, channel, person, d.now, d.now, 0, None]
            run.writes["notices", id] = row
