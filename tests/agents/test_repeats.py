"""What a model may not have twice, and the bounds on its requests."""

import pytest

import callsheet as cs
from tests.support.flows import call, flow, safe, scripted, values
from tests.support.model_server import calls


def agent(tools, **more):
    return flow("${a}", a={"agent": {"instructions": "Go.", "tools": tools}}, **more)


def job(first, **keys):
    """It fails the first time, after `first`."""
    last = call(safe("last", cs.Permanent("no")), after=["first"])
    return flow(name="job", first=call(first, 1, **keys), last=last)


@pytest.mark.parametrize("gate", [{}, {"approval": {"when": False}}])
async def test_a_member_that_failed_after_unsafe_work_is_not_called_again(model, running, gate):
    mail = scripted("mail")
    mailing = agent([{"flow": "job"} | gate], flows=[job(mail)])
    model.then(calls(("job", {})), calls(("job", {})), "I stopped")
    async with running(mailing) as run:
        assert (await run.settled()).error["type"] == "PartlyDone"
    assert "Do not call it again" in model.tool_replies()[0]
    async with running(mailing) as run:
        await run.retry()
        assert await run.result() == "I stopped"
    assert values(mail) == [1]


@pytest.mark.parametrize("undone", [False, True])
async def test_a_member_that_left_no_effect_may_be_called_again(model, finish, undone):
    inner = job(scripted("book"), compensate=call(scripted("free"))) if undone else job(safe("look"))
    model.then(calls(("job", {})), calls(("job", {})), "Done")
    assert (await finish(agent([{"flow": "job"}], flows=[inner]))).output == "Done"


async def test_what_runs_is_what_was_approved_though_the_model_would_now_say_otherwise(model, running):
    pay = scripted("pay")
    paying = agent([{"call": pay, "approval": True}])
    amounts = iter([20, 999])
    model.default = lambda _: "Paid" if model.tool_replies() else calls(("pay", {"value": next(amounts)}))
    async with running(paying) as run:
        [wait] = (await run.settled()).waiting
    async with running(paying) as run:
        await run.approve(wait.task, user="lead")
        assert await run.result() == "Paid"
    assert (wait.show, values(pay), len(model.requests)) == ({"value": 20}, [20], 2)


async def test_a_number_spelled_another_way_is_the_same_call(model, finish):
    pay = scripted("pay")
    for name, amount in (("a", 5), ("b", 5.0)):
        model.then({"tasks": [{"name": name, "call": "pay", "with": {"value": {"sums": [amount]}}}]})
    view = await finish(flow(p={"planner": {"instructions": "Go.", "tools": [pay]}}))
    assert (view.error["type"], len(pay.calls)) == ("RepeatedCall", 1)


@pytest.mark.parametrize("tasks", [[], None])
async def test_a_plan_with_neither_tasks_nor_an_answer_is_refused(model, finish, tasks):
    model.then({"tasks": tasks, "done": None}, {"tasks": tasks, "done": 0})
    view = await finish(flow("${p}", p={"planner": {"instructions": "Go.", "tools": [safe("look")]}}))
    assert view.output == 0 and "refused" in model.prompt()


@pytest.mark.parametrize(("turns", "retries", "requests"), [(2, 5, 2), (10, 12, 10), (5, 0, 1)])
async def test_max_turns_bounds_an_agent_without_tools(model, finish, turns, retries, requests):
    model.default = "No number"
    retry = {"max": retries, "delay": 0.001, "max_delay": 0.001}
    view = await finish(
        flow(a={"agent": {"instructions": "Go.", "max_turns": turns}, "returns": "int", "retry": retry})
    )
    assert (view.state, len(model.requests)) == ("FAILED", requests)
