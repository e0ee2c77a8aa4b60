import threading

import pytest

import callsheet as cs
from callsheet.executors.context import Context
from callsheet.executors.function import FunctionExecutor
from callsheet.executors.threads import Threads
from callsheet.flow.values import decode
from tests.support.commands import command
from tests.support.flows import scripted


async def execute(step, inputs, *, cancelled=False, **fields):
    sent, threads = command("call", step.name, inputs, **fields), Threads()
    context = Context(sent)
    context.cancelled = cancelled
    try:
        return await FunctionExecutor(step, threads).execute(sent, context)
    finally:
        threads.close()


def double(n: int) -> int:
    return 2 * n


async def test_a_sync_step_runs_off_the_event_loop():
    @cs.step
    def where() -> int:
        return threading.get_ident()

    assert decode((await execute(where, {})).output) != threading.get_ident()


async def test_a_bad_input_is_permanent_and_names_its_field():
    with pytest.raises(cs.Permanent, match=r"step 'double'.*\bn\b"):
        await execute(cs.step(double), {"n": "two"})


async def test_a_broken_output_is_kept_as_far_as_json_can_hold_it():
    @cs.step
    def broken() -> int:
        return {"score": float("nan"), "kind": int}

    outcome = await execute(broken, {})
    assert (outcome.status, decode(outcome.output)) == ("invalid", {"score": "NaN", "kind": "<class 'int'>"})


async def found_later(n):
    return 0


@pytest.mark.parametrize(("check", "output"), [(lambda n: None, 4), (lambda n: 0, 0), (found_later, 0)])
async def test_any_result_of_a_check_but_none_stands_in_for_the_step(check, output):
    assert decode((await execute(cs.step(double, check=check), {"n": 2})).output) == output


async def test_checking_alone_never_runs_the_step():
    step = scripted("pay", check=lambda value: None)
    assert ((await execute(step, {}, check_only=True)).status, step.calls) == ("absent", [])


@pytest.mark.parametrize(("check", "cancelled"), [(lambda value: 1 / 0, False), (lambda value: None, True)])
async def test_a_check_that_fails_or_uses_up_the_time_means_that_nothing_happened(check, cancelled):
    step = scripted("pay", check=check)
    with pytest.raises(cs.Transient, match="check"):
        await execute(step, {}, cancelled=cancelled)
    assert step.calls == []
