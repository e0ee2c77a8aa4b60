"""The commands that answer an approval, list those that wait, and export what was done."""

from __future__ import annotations

import csv
import io
import json
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from callsheet.cli.app import Actor, RunId, TaskPath, Validators, command
from callsheet.cli.arguments import json_option
from callsheet.cli.session import Session, actor
from callsheet.cli.steering import say_standing, steer
from callsheet.cli.terminal import counted, inert
from callsheet.errors import NotFound, Refused

if TYPE_CHECKING:
    from callsheet.operations.handle import Details, RunHandle
    from callsheet.reading.approvals import OpenApproval

Approver = Annotated[str, typer.Option("--as", metavar="USER", help="Who decides.")]
Comment = Annotated[str | None, typer.Option(metavar="TEXT", help="Kept with the decision.")]
Round = Annotated[int | None, typer.Option(min=1, metavar="N", help="The round that you saw. The first is 1.")]
Seen = Annotated[str | None, typer.Option(metavar="HASH", help="The inbox's fingerprint of what you saw.")]
ToNode = Annotated[str, typer.Option("--to", metavar="NODE", help="One that the approval lists.")]
ToUser = Annotated[str, typer.Option("--to", metavar="USER", help="A person, not a group.")]
Moment = Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, local unless it has an offset.")]


def details(comment: str | None, round: int | None, seen: str | None = None) -> Details:
    return {"comment": comment, "round": round, "seen": seen, "channel": "cli"}


async def _as_advice(run: RunHandle, task: str, user: str, verb: str) -> str | None:
    """What a delegate's answer comes to. Ask before it is given, which ends the delegation."""
    with suppress(NotFound):  # the answer's own refusal says more
        if owner := (await run.approval(task, user)).advises:
            return f"Advised {owner} to {verb} {task}, as {user}."
    return None


@command()
async def approve(
    session: Session,
    run: RunId,
    task: TaskPath,
    user: Approver,
    comment: Comment = None,
    value: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="Replaces what was shown.")] = None,
    flow: Validators = None,
    round: Round = None,
    seen: Seen = None,
) -> None:
    """Approve a task that waits for a decision."""
    from callsheet.operations.handle import UNEDITED

    edited = UNEDITED if value is None else json_option(value, "--value")
    async with session.run(run, flow) as handle:
        advice = await _as_advice(handle, task, user, "approve")
        await handle.approve(task, user=user, value=edited, **details(comment, round, seen))
        await say_standing(session, handle, advice or f"Approved {task} as {user}.")


@command()
async def reject(
    session: Session,
    run: RunId,
    task: TaskPath,
    user: Approver,
    comment: Comment = None,
    round: Round = None,
    seen: Seen = None,
) -> None:
    """Reject a task that waits for a decision."""
    async with session.run(run) as handle:
        advice = await _as_advice(handle, task, user, "reject")
        await handle.reject(task, user=user, **details(comment, round, seen))
        await say_standing(session, handle, advice or f"Rejected {task} as {user}.")


@command()
async def send_back(
    session: Session,
    run: RunId,
    task: TaskPath,
    user: Approver,
    to: ToNode,
    comment: Comment = None,
    round: Round = None,
    seen: Seen = None,
) -> None:
    """Run an earlier node or map item again, with your comment as its feedback."""
    async with steer(session, run, f"Sent {task} back to {to} as {user}.") as handle:
        await handle.send_back(task, user=user, to=to, **details(comment, round, seen))


@command()
async def jump(
    session: Session,
    run: RunId,
    task: TaskPath,
    user: Approver,
    to: ToNode,
    comment: Comment = None,
    round: Round = None,
    seen: Seen = None,
) -> None:
    """Approve, and skip ahead to a later node."""
    async with steer(session, run, f"Approved {task} as {user}, and jumped to {to}.") as handle:
        await handle.jump(task, user=user, to=to, **details(comment, round, seen))


@command()
async def transfer(
    session: Session,
    run: RunId,
    task: TaskPath,
    user: Approver,
    to: ToUser,
    comment: Comment = None,
    round: Round = None,
    seen: Seen = None,
) -> None:
    """Give your place in an approval to someone else."""
    async with steer(session, run, f"Transferred {task} from {user} to {to}.") as handle:
        await handle.transfer(task, user=user, to=to, **details(comment, round, seen))


@command()
async def delegate(
    session: Session,
    run: RunId,
    task: TaskPath,
    user: Approver,
    to: ToUser,
    comment: Comment = None,
    round: Round = None,
    seen: Seen = None,
) -> None:
    """Ask someone for advice. The approval then returns to you."""
    async with steer(session, run, f"Asked {to} to advise {user} on {task}.") as handle:
        await handle.delegate(task, user=user, to=to, **details(comment, round, seen))


@command()
async def add_signer(
    session: Session,
    run: RunId,
    task: TaskPath,
    user: Approver,
    to: ToUser,
    position: Annotated[Literal["before", "beside", "after"], typer.Option(help="When they sign.")] = "beside",
    comment: Comment = None,
    round: Round = None,
    seen: Seen = None,
) -> None:
    """Add a person who must sign too."""
    async with steer(session, run, f"Added {to} to {task}, to sign {position} {user}.") as handle:
        await handle.add_signer(task, user=user, to=to, position=position, **details(comment, round, seen))


@command()
async def reassign(
    session: Session,
    run: RunId,
    task: TaskPath,
    holder: Annotated[str, typer.Option("--from", metavar="USER", help="Whose place it is.")],
    to: ToUser,
    user: Actor = None,
    comment: Comment = None,
    round: Round = None,
    seen: Seen = None,
) -> None:
    """Give someone's place in an approval to another person, as when they have left."""
    async with steer(session, run, f"Reassigned {task} from {holder} to {to}.") as handle:
        await handle.reassign(task, user=_known(user), holder=holder, to=to, **details(comment, round, seen))


@command()
async def nudge(session: Session, run: RunId, task: TaskPath, user: Actor = None, comment: Comment = None) -> None:
    """Notify an approval's approvers again."""
    async with steer(session, run, f"The notices for {task} are stored.") as handle:
        await handle.nudge(task, user=_known(user), **details(comment, None))


@command()
async def inbox(
    session: Session,
    user: Annotated[str | None, typer.Option("--as", metavar="USER", help="Default: the OS user.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N")] = 50,
) -> None:
    """List the decisions that wait for a person, oldest first."""
    name, found = _known(user), []
    with suppress(NotFound):  # there is no database yet
        async with session.client() as engine:
            found = await engine.inbox(name, limit + 1)
    lines = [line for approval in found[:limit] for line in _inbox_lines(session, approval, name)]
    session.answer([approval.to_json() for approval in found[:limit]], lines or [f"Nothing waits for {name}."])
    if len(found) > limit:
        session.note(f"These are the oldest {counted(limit, 'decision')}. --limit shows more.")


def _inbox_lines(session: Session, approval: OpenApproval, user: str) -> Iterator[str]:
    from callsheet.cli.report import local_time, quoted

    parts = [f"{approval.task} of run {approval.run} ({approval.flow})", f"round {approval.round}"]
    if approval.levels > 1:
        parts.append(f"level {approval.level} of {approval.levels}")
    if approval.signed:
        parts.append(f"signed by {', '.join(approval.signed)}")
    if approval.advises:
        parts.append(f"as advice to {approval.advises}")
    if approval.until is not None:
        parts.append(f"until {local_time(approval.until)}")
    yield "; ".join(parts)
    yield quoted(approval.show)
    words = [approval.run, approval.task, "--as", user, "--round", str(approval.round), "--seen", approval.seen]
    yield f"  {session.suggest(shlex.join(['callsheet', 'approve', *words]))}"
    routes = () if approval.advises else (("send-back", approval.send_back_to), ("jump", approval.jump_to))
    for verb, targets in routes:
        yield from (f"  {session.suggest(shlex.join(['callsheet', verb, *words, '--to', to]))}" for to in targets)


@command()
async def audit(
    session: Session,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run id or a trace id.")] = None,
    flow: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    by: Annotated[str | None, typer.Option("--actor", metavar="USER")] = None,
    since: Moment = None,
    until: Moment = None,
    format: Annotated[Literal["jsonl", "csv"], typer.Option()] = "jsonl",
) -> None:
    """Export what was done to approvals, oldest first."""
    from callsheet.reading.approvals import AuditRecord

    if session.json and format == "csv":
        raise Refused("Give --json or --format csv, not both.")
    first, last = _moment(since, "--since", 0.0), _moment(until, "--until", 1e18)
    async with session.client() as engine:
        id = None if run is None else (await engine.find(run)).id
        after = None
        page = await engine.audit(run=id, flow=flow, actor=by, since=first, until=last)
        if format == "csv":
            session.say(csv_line(field.name for field in fields(AuditRecord)))
        while page:
            for after in page:
                record = after.to_json()
                session.answer(record, [csv_line(record.values()) if format == "csv" else json.dumps(record)])
            page = await engine.audit(run=id, flow=flow, actor=by, since=first, until=last, after=after)


def csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_cell, values))
    return line.getvalue().removesuffix("\r\n")


def _cell(value: object) -> str:
    """A spreadsheet runs text that starts like a formula, even in quotes, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    text = inert(value)
    return f"'{text}" if text.startswith(("\t", "\n")) or text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text


def _moment(written: str | None, option: str, default: float) -> float:
    try:
        return default if written is None else datetime.fromisoformat(written).timestamp()
    except (ValueError, OverflowError):
        raise Refused(f"{option} takes a time such as 2030-01-31 or 2030-01-31T09:00Z, not {written!r:.80}.") from None


def _known(user: str | None) -> str:
    if (name := actor(user)) is None:
        raise Refused("The OS user has no name. Give one with --as USER.")
    return name
