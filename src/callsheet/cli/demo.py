"""The guided run of the support-ticket example."""

from __future__ import annotations

import asyncio
import shlex
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

import typer

from callsheet.cli import stopping
from callsheet.cli.app import command
from callsheet.cli.approvals import details
from callsheet.cli.session import Session, actor
from callsheet.cli.statuses import INTERRUPTED, status_of
from callsheet.cli.steering import can_ask
from callsheet.errors import Refused, missing_extra

if TYPE_CHECKING:
    from callsheet.flow.values import Json, JsonObject
    from callsheet.reading.approvals import OpenApproval
    from callsheet.reading.views import RunView

Answer: TypeAlias = tuple[Literal["approve", "reject", "send_back", "add_signer"], str]  # with its comment or person

ADDED_SIGNER = "compliance"
SAMPLE_FEEDBACK = "We will never ask you for your PIN or passcode."


@command()
def demo(
    session: Session,
    text: Annotated[str | None, typer.Argument(metavar="[TICKET]", help="A ticket of your own.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Open the console, with runs in every state.")] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, metavar="N", help="For --serve.")] = None,
) -> int:
    """Answer a support ticket, from triage to the outbox."""
    if serve:
        if text is not None:
            raise Refused("--serve takes no ticket. Start one from the console's Flows page.")
        from callsheet.cli.showcase import serve_showcase

        serve_showcase(session, port)
        return 0
    from callsheet.cli import report
    from callsheet.cli.starting import vet
    from callsheet.cli.tree import tree_lines, tree_rows
    from callsheet.demo import SAMPLE_TICKET, outbox_path, support

    ticket = SAMPLE_TICKET if text is None else {**SAMPLE_TICKET, "text": text}
    id = f"demo-{vet(support, ticket)[-8:]}"
    session.say(_who_thinks(), "", f"A ticket from {ticket['customer']}:", report.quoted(ticket["text"]))
    view, shown = stopping.run(_drive(session, id, ticket)), None
    while view and view.waiting and view.waiting[0].reason == "approval":
        shown = _review(session, id, view.waiting[0].task, shown)
        view = stopping.run(_drive(session, id, ticket))
    if view is None:
        return INTERRUPTED
    session.say("", *tree_lines(tree_rows(view)), "", report.heading(view), *report.outcome_lines(session, view))
    if view.state == "SUCCEEDED":
        if not view.usage.model_calls:
            session.say("No model was called, so every node used 0 tokens.")
        session.say(f"The reply was sent to the outbox, {outbox_path()}")
    session.say("", "Try next:", *_next_steps(session, id))
    session.answer(view.to_json())
    return status_of([view.state])


def _who_thinks() -> str:
    from callsheet.config import Config

    model = Config.load().models.get("default")
    if model is None:
        return (
            "No model is configured, so keyword rules and full-text search do the work.\n"
            "With [models.default] in callsheet.toml, the same flow uses agents."
        )
    if find_spec("pydantic_ai") is None:
        raise missing_extra("The model in callsheet.toml", "agents")
    return f"Agents do the work, using the model {model.model.get()} from callsheet.toml."


async def _drive(session: Session, id: str, ticket: JsonObject) -> RunView | None:
    from callsheet.cli.following import follow
    from callsheet.demo import support

    async with session.worker([support], only=[id]) as engine:
        run = await engine.start(support, ticket, id=id, user=actor(None))
        return session.localize(await follow(run, keep=False))
    return None


def _ask(session: Session, user: str) -> Answer:
    choice = ""
    session.note(f"You are the {user}. y approves, n rejects, b sends it back, and a adds a signer.")
    while choice not in ("y", "n", "b", "a"):
        choice = typer.prompt("Send it? (y/n/b/a)", default="y", err=True).lower()[:1]
    if choice == "b":
        return "send_back", typer.prompt("Your comment (rules add it to the reply; a model follows it)", err=True)
    if choice == "a":
        return "add_signer", typer.prompt("Who else must sign?", default=ADDED_SIGNER, err=True)
    return "approve" if choice == "y" else "reject", ""


def _play(approval: OpenApproval, user: str) -> Answer:
    """The lead sends the first draft back, and wants one more signature on the second."""
    if approval.round == 1:
        return "send_back", SAMPLE_FEEDBACK
    is_alone = approval.approvers == [user] and not approval.signed
    return ("add_signer", ADDED_SIGNER) if is_alone else ("approve", "")


def _review(session: Session, id: str, task: str, last_shown: Json) -> Json:
    """Takes one answer, and gives the draft that it was about."""
    from callsheet.cli.report import quoted

    approval = asyncio.run(_look(session, id, task))
    assert approval.approvers
    if approval.show != last_shown:
        session.say("", f"Draft {approval.round} needs approval:", quoted(approval.show), "")
    if last_shown is None and not can_ask():
        session.say("There is no terminal to ask at, so the demo answers for each role.")
    user = approval.approvers[0]
    answer = _ask(session, user) if can_ask() else _play(approval, user)
    try:
        session.say(f"Level {approval.level}: the {user} role {asyncio.run(_decide(session, approval, user, answer))}")
    except Refused as refusal:
        if not can_ask():
            raise
        session.note(str(refusal))
    return approval.show


async def _look(session: Session, id: str, task: str) -> OpenApproval:
    async with session.run(id) as run:
        first = (await run.approval(task)).approvers
        return await run.approval(task, first[0] if first else None)


async def _decide(session: Session, approval: OpenApproval, user: str, answer: Answer) -> str:
    action, text = answer
    given = details(text if action == "send_back" else None, approval.round, approval.seen)
    async with session.run(approval.run) as run:
        if action == "send_back":
            await run.send_back(approval.task, user=user, to=approval.send_back_to[0], **given)
            return f"sends it back: {text}"
        if action == "add_signer":
            await run.add_signer(approval.task, user=user, to=text, **given)
            return f"adds {text} as a signer."
        await (run.approve if action == "approve" else run.reject)(approval.task, user=user, **given)
        return f"{action}s it."


def _next_steps(session: Session, id: str) -> list[str]:
    from callsheet.cli.terminal import columns

    steps = (
        (session.suggest(f"callsheet show {id} draft"), "one task's result"),
        (session.suggest(f"callsheet events {id}"), "everything that happened"),
        (session.suggest(f"callsheet audit {id}"), "who decided what"),
        (session.suggest(f"callsheet demo {shlex.quote('I was charged twice')}"), "a ticket of your own"),
        ("callsheet demo --serve", "the web console"),
        ("callsheet graph callsheet.demo:support", "the flow as a diagram"),
        ("callsheet init my-flow", "a project of your own"),
    )
    return columns((f"  {step}", f"# {purpose}") for step, purpose in steps)
