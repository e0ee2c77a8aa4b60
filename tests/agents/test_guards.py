import threading
from functools import partial

import pytest

import callsheet as cs
from callsheet.adapters import Adapter, Done
from tests.support.flows import flow, safe
from tests.support.model_server import calls


class Echo(Adapter):
    name = "echo"

    async def advance(self, inputs, state, answers):
        return Done(inputs["prompt"])


def test_an_adapted_step_can_neither_decide_nor_be_cached():
    echo = cs.adapt(Echo(), idempotent=True)
    with pytest.raises(cs.FlowError, match="takes a plain step"):
        flow(a={"supervisor": {"decide": echo, "team": [safe("s")]}})
    with pytest.raises(cs.FlowError, match="cannot be part of a key"):
        flow(a={"call": echo, "with": {"prompt": "x"}, "cache": "1h"})


async def test_a_tool_may_have_a_dot_in_its_name(model, finish):
    model.then(calls(("shop_add", {"value": 2})), "Done")
    await finish(flow(a={"agent": {"instructions": "Go.", "tools": [safe("shop.add")]}}))
    assert model.tool_replies() == ["2"]


async def test_an_approval_shows_fixed_arguments_and_they_cannot_be_edited(model, running):
    paid = []

    @cs.step
    def pay(account: str, amount: int, cents: int, currency: str = "EUR") -> None:
        paid.append((account, amount, cents, currency))

    model.then(calls(("pay", {"amount": 5})), calls(("pay", {"amount": 7})), "Paid")
    tool = {"call": pay, "with": {"account": "${input}", "cents": 1}, "approval": True}
    async with running(flow(a={"agent": {"instructions": "Go.", "tools": [tool]}}), "ann") as run:
        [wait] = (await run.settled()).waiting
        assert wait.show == {"account": "ann", "amount": 5, "cents": 1, "currency": "EUR"}
        with pytest.raises(cs.Refused, match="'account' is fixed"):
            await run.approve(wait.task, user="lead", value=wait.show | {"account": "bob"})
        await run.approve(wait.task, user="lead", value=wait.show | {"amount": 4})
        await run.approve((await run.settled()).waiting[0].task, user="lead")
        await run.result()
    assert paid == [("ann", 4, 1, "EUR"), ("ann", 7, 1, "EUR")]
    assert "ann" not in model.prompt()


def closure(instructions):
    def answer() -> str:
        return instructions["say"]

    return answer


def bound(instructions):
    def answer(given) -> str:
        return given["say"]

    return partial(answer, instructions)


class Speaker:
    def __init__(self, instructions):
        self.instructions = instructions

    def answer(self) -> str:
        return self.instructions["say"]


@pytest.mark.parametrize("make", [closure, bound, lambda instructions: Speaker(instructions).answer])
async def test_a_cached_step_gives_no_result_for_other_instructions(sqlite_url, make):
    def cached(instructions):
        return flow("${a}", a={"call": cs.step(make(instructions), name="s", idempotent=True), "cache": "1h"})

    seen = []
    for word in ("yes", "no", "yes"):
        async with cs.Engine(sqlite_url) as engine:
            run = await engine.start(cached({"say": word}))
            seen.append((await run.result(), bool((await run.show()).notes)))
    assert seen == [("yes", False), ("no", False), ("yes", True)]
    with pytest.raises(cs.FlowError, match="a lock, which cannot be part of a key"):
        cached({"say": threading.Lock()})
