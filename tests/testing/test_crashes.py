import pytest

import callsheet as cs
from callsheet.flow.define import define
from callsheet.testing import crash_at_every_commit


@cs.step(idempotent=True)
def quote(item: str) -> int:
    return len(item)


def pay(amount: int) -> int:
    cs.context().deps.append(amount)
    return amount


def find_payment(amount):
    return amount if amount in cs.context().deps else None


def order(**options):
    nodes = {
        "price": {"call": "quote", "with": {"item": "tea"}},
        "paid": {"call": "pay", "with": {"amount": "${price}"}},
        "shipped": {"wait": "shipped"},
        "done": {"approval": {"show": ["${paid}", "${shipped}"]}},
    }
    steps = {"quote": quote, "pay": cs.step(pay, **options)}
    return define({"flow": "order", "nodes": nodes, "output": "${done.value}"}, steps=steps)


def ship(flow, stubbed=False):
    def scenario(harness):
        if stubbed:
            harness.stub("pay", 3)
        run = harness.start(flow)
        run.signal("shipped", "by sea")
        run.approve("done", user="editor")
        assert run.result() == [3, "by sea"]
        return harness.runtime.commits

    return scenario


def test_every_commit_is_tried_both_ways_and_an_unsafe_step_without_a_check_needs_a_person():
    first, *crashed = crash_at_every_commit(ship(order()), deps=list)
    assert (first.commit, first.effects, first.resolved) == (None, {"quote": 1, "pay": 1}, [])
    places = [(commit, landed) for commit in range(1, first.result + 1) for landed in (False, True)]
    assert [(trial.commit, trial.landed) for trial in crashed] == places
    assert {trial.effects["pay"] for trial in crashed} == {1}
    assert {trial.effects["quote"] for trial in crashed} == {1, 2}
    assert [trial.resolved for trial in crashed if trial.resolved] == [["paid"], ["paid"]]


@pytest.mark.parametrize("stubbed", [False, True])
def test_a_check_settles_every_crash_without_a_person(stubbed):
    trials = crash_at_every_commit(ship(order(check=find_payment), stubbed), deps=list)
    assert {(trial.effects["pay"], *trial.resolved) for trial in trials} == {(1,)}


def test_a_check_that_misses_the_effect_is_caught_with_the_place_of_the_crash():
    with pytest.raises(AssertionError, match="'pay' had its effect 2 times in task 'paid'") as caught:
        crash_at_every_commit(ship(order(check=lambda amount: None)), deps=list)
    assert caught.value.__notes__ == ["The worker crashed just before commit 3."]


def test_a_step_wrongly_marked_idempotent_shows_in_the_counts():
    assert max(trial.effects["pay"] for trial in crash_at_every_commit(ship(order(idempotent=True)), deps=list)) == 2


def test_an_async_scenario_is_refused_rather_than_passed_unrun():
    async def scenario(harness):
        pass

    with pytest.raises(TypeError, match="plain function"):
        crash_at_every_commit(scenario)
