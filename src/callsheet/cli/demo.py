"""The guided run of the support-ticket example."""

from __future__ import annotations

import asyncio
import shlex
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.app import command
from callsheet.cli.session import Session
from callsheet.cli.statuses import INTERRUPTED, status_of
from callsheet.errors import missing_extra

if TYPE_CHECKING:
    from callsheet.engine.views import RunView, Waiting
    from callsheet.flow.values import JsonObject


@command()
def demo(
    session: Session,
    text: Annotated[str | None, typer.Argument(metavar="[TICKET]", help="A ticket of your own.")] = None,
) -> int:
    """Answer a support ticket, from triage to the outbox."""
    from callsheet.cli import report
    from callsheet.cli.starting import vet
    from callsheet.cli.tree import tree_lines, tree_rows
    from callsheet.demo import SAMPLE_TICKET, outbox_path, support

    ticket = SAMPLE_TICKET if text is None else {**SAMPLE_TICKET, "text": text}
    id = f"demo-{vet(support, ticket)[-8:]}"
    session.say(_who_thinks(), "", f"A ticket from {ticket['customer']}:", report.quoted(ticket["text"]), "")
    view = asyncio.run(_drive(session, id, ticket))
    if view and view.waiting and view.waiting[0].reason == "approval":
        asyncio.run(_decide(session, id, view.waiting[0], _ask(session, view.waiting[0])))
        view = asyncio.run(_drive(session, id, ticket))
    if view is None:
        return INTERRUPTED
    session.say(*tree_lines(tree_rows(view)), "", report.heading(view), *report.outcome_lines(session, view))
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
        return session.localize(await follow(await engine.start(support, ticket, id=id), keep=False))
    return None


def _ask(session: Session, wait: Waiting) -> bool:
    from callsheet.cli.report import quoted
    from callsheet.demo import APPROVER

    session.say("This draft needs approval:", quoted(wait.show), "")
    if sys.stdin.isatty() and sys.stderr.isatty():
        return typer.confirm("Send it?", default=True, err=True)
    session.say(f"There is no terminal to ask at, so it is approved as the user '{APPROVER}'.", "")
    return True


async def _decide(session: Session, id: str, wait: Waiting, approved: bool) -> None:
    from callsheet.demo import APPROVER

    async with session.run(id) as run:
        await (run.approve if approved else run.reject)(wait.task, user=APPROVER)


def _next_steps(session: Session, id: str) -> list[str]:
    from callsheet.cli.terminal import columns

    steps = (
        (session.suggest(f"callsheet show {id} draft"), "one task's result"),
        (session.suggest(f"callsheet events {id}"), "everything that happened"),
        (session.suggest(f"callsheet demo {shlex.quote('I was charged twice')}"), "a ticket of your own"),
        ("callsheet graph callsheet.demo:support", "the flow as a diagram"),
        ("callsheet init my-flow", "a project of your own"),
    )
    return columns((f"  {step}", f"# {purpose}") for step, purpose in steps)
