"""Runs of an adapted graph that schema 1's release left waiting. They must finish, so leave the graph as it is."""

import gzip
import operator
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from pydantic import BaseModel

import callsheet as cs

STORED = Path(__file__).with_name("graph_v1.db.gz")


class Order(BaseModel):
    cents: int


class Refunding(TypedDict):
    prompt: str
    order: Order
    messages: Annotated[list, add_messages]
    log: Annotated[list, operator.add]


def refunding(ran, *, is_down=False):
    def find(_):
        ran.append("find")
        calls = [{"name": "refund", "args": {}, "id": "c"}]
        return {"order": Order(cents=30), "messages": [AIMessage("", tool_calls=calls)], "log": ["found"]}

    def refund() -> str:
        """Pays money back."""
        is_approved = interrupt("Refund?")
        ran.append("refund")
        return f"approved: {is_approved}"

    def mail(state):
        if is_down:
            raise cs.Unknown("no reply")
        ran.append("mail")
        return {"log": [state["order"].cents, state["messages"][-1].content]}

    built = StateGraph(Refunding).add_sequence([find, ("tools", ToolNode([refund])), mail]).add_edge(START, "find")
    helper = cs.adapt(built.compile(name="helper", interrupt_before=["mail"]))

    @cs.flow
    def support(question: str):
        return helper(prompt=question)["log"]

    return support


@pytest.mark.parametrize(
    ("id", "left"), [("interrupt", ["refund", "mail"]), ("breakpoint", ["mail"]), ("unknown", ["mail"])]
)
async def test_it_finishes_and_repeats_nothing(id, left, tmp_path):
    (path := tmp_path / "old.db").write_bytes(gzip.decompress(STORED.read_bytes()))
    async with cs.Engine(f"sqlite:///{path}", flows=[refunding(ran := [])], config=cs.Config()) as engine:
        run = engine.run(id)
        while waiting := (view := await run.settled()).waiting:
            if waiting[0].reason == "unknown":
                await run.resolve(waiting[0].task, "retry")
            else:
                await run.approve(waiting[0].task, user="ann", seen=(await run.approval(waiting[0].task, "ann")).seen)
    assert (view.output, ran) == (["found", 30, "approved: True"], left)
