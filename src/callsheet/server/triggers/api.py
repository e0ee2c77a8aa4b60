"""Listing schedules, and asking in free text."""

from __future__ import annotations

from typing import TypedDict

from fastapi import Request
from pydantic import Field

from callsheet.server.access import Operator, Viewer
from callsheet.server.wire import Body, Reply, api_router, engine_of
from callsheet.triggers import asking, listing

router = api_router()


class Answer(Body):
    question: str
    answer: str


class Ask(Body):
    text: str
    answers: list[Answer] = Field([], max_length=50, description="The earlier questions, each with its answer.")
    flows: list[str] | None = Field(None, description="The flows to choose from. Default: all.")
    model: str = "default"


class Schedules(TypedDict):
    schedules: list[listing.ScheduleView]


@router.get("/schedules")
async def list_schedules(request: Request, who: Viewer) -> Reply[Schedules]:
    """Each schedule, with its last and next times."""
    return Reply({"schedules": await listing.list_schedules(engine_of(request))})


@router.post("/ask")
async def ask(request: Request, who: Operator, body: Ask) -> Reply[asking.Proposal]:
    """Starts nothing. Gives a question, or else a flow and a valid input to send to POST /api/runs."""
    engine = engine_of(request)
    await engine.publications.refresh()
    flows = [engine.publications.named(name) for name in body.flows or engine.publications.current()]
    answers = [(each.question, each.answer) for each in body.answers]
    return Reply(await asking.ask(body.text, flows, answers=answers, model=body.model, config=engine.config))
