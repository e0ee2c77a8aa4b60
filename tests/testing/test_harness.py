import asyncio
import os
import subprocess
import sys
import threading

import pytest
from pydantic import BaseModel

import callsheet as cs
from callsheet.flow.define import define
from callsheet.testing import Harness

DAY = 86400


class Receipt(BaseModel):
    id: int


@cs.step
def charge(amount: int) -> Receipt:
    raise AssertionError("the real step ran")


@cs.step(idempotent=True)
async def double(n: int) -> int:
    return 2 * n


def flow(nodes, output=None, steps=(charge, double)):
    return define({"flow": "f", "nodes": nodes, "output": output}, steps={step.name: step for step in steps})


PAY = flow({"pay": {"call": "charge", "with": {"amount": 5}}}, "${pay}")
ASK = flow({"ask": {"agent": {"instructions": "Count."}, "with": {"text": "a b"}, "returns": "int"}}, "${ask}")


@pytest.mark.parametrize("answer", [{"id": 5, "secret": 1}, Receipt(id=5), lambda amount: {"id": amount}])
def test_a_stub_answers_for_the_step_and_only_declared_fields_are_kept(harness, answer):
    harness.stub(charge, answer)
    assert harness.run(PAY) == {"id": 5}
    assert [(call.name, call.task, call.inputs) for call in harness.calls] == [("charge", "pay", {"amount": 5})]


def test_a_stub_that_breaks_the_contract_leaves_an_unsafe_step_unknown(harness):
    harness.stub("charge", {"id": "five"})
    run = harness.start(PAY)
    with pytest.raises(cs.RunBlocked, match=r"output\.id"):
        run.result()
    run.resolve("pay", "output", output={"id": 1})
    assert run.result() == {"id": 1}


def test_answers_come_in_turn_and_back_off_takes_virtual_time(harness):
    harness.stub(charge, cs.Transient("busy", retry_after=3600), cs.Transient, {"id": 1})
    began = harness.now
    assert harness.run(PAY) == {"id": 1}
    assert (len(harness.calls), harness.effects) == (3, {"charge": 1})
    assert len({call.request_id for call in harness.calls}) == 1
    assert 3600 < harness.now - began < 3610


def test_a_misspelt_stub_is_refused_before_the_real_step_runs(harness):
    harness.stub("chrage", {"id": 1})
    with pytest.raises(cs.Refused, match="Did you mean 'charge'"):
        harness.start(PAY)
    assert harness.calls == []


def test_a_stubbed_model_is_held_to_its_contract_and_told_what_was_wrong(harness):
    harness.stub_model("two", lambda call: len(call.inputs["inputs"]["text"].split()))
    assert harness.run(ASK) == 2
    assert [bool(call.violation) for call in harness.calls] == [False, True]


def test_the_project_s_own_models_are_not_called(tmp_path, monkeypatch):
    (tmp_path / "callsheet.toml").write_text("not even TOML")
    monkeypatch.chdir(tmp_path)
    with Harness() as harness, pytest.raises(cs.RunFailed, match="No model 'default'"):
        harness.run(ASK)


def test_a_stubbed_resource_sees_the_request(harness):
    harness.stub_http("crm", lambda call: [call.inputs["method"], call.inputs["path"]])
    assert harness.run(flow({"get": {"http": {"resource": "crm", "path": "/a"}}}, "${get}")) == ["GET", "/a"]


def test_the_clock_moves_only_when_told(harness):
    run = harness.start(flow({"nap": {"sleep": "2d"}, "then": {"call": "double", "with": {"n": 2}, "after": ["nap"]}}))
    harness.advance(2 * DAY - 1)
    assert (run.state, harness.calls) == ("RUNNING", [])
    harness.advance("1s")
    assert (run.state, harness.effects) == ("SUCCEEDED", {"double": 1})


def test_settled_stops_at_a_wait_and_result_goes_through_its_timeout(harness):
    waiting = flow({"reply": {"wait": "reply", "timeout": "2d", "fallback": {"set": "none came"}}}, "${reply}")
    began, answered, ignored = harness.now, harness.start(waiting), harness.start(waiting)
    assert (answered.settled().state, harness.now) == ("BLOCKED", began)
    answered.signal("reply", "yes")
    assert (answered.result(), ignored.result()) == ("yes", "none came")
    assert harness.now == began + 2 * DAY


def test_the_clock_never_races_ahead_of_a_running_step(harness):
    async def slow(n):
        await asyncio.sleep(0.05)
        return n

    harness.stub(double, slow)
    assert (
        harness.run(flow({"first": {"race": [{"sleep": "1ms"}, {"call": "double", "with": {"n": 7}}]}}, "${first}"))
        == 7
    )


def test_steps_run_together_and_get_the_deps():
    @cs.step(idempotent=True)
    def meet() -> int:
        return cs.context().deps.wait(5)

    with Harness(deps=threading.Barrier(3)) as harness:
        places = harness.run(flow({"all": {"map": [1, 2, 3], "do": {"call": "meet"}}}, "${all}", [meet]))
    assert sorted(places) == [0, 1, 2]


def test_a_step_that_hangs_times_out(harness):
    async def hang(n):
        await asyncio.Event().wait()

    harness.stub(double, hang, 4)
    assert harness.run(flow({"a": {"call": "double", "with": {"n": 2}, "timeout": "50ms"}}, "${a}")) == 4


async def test_it_works_inside_an_async_test_and_passes_refusals_on(harness):
    run = harness.start(flow({"ok": {"approval": {"show": 1, "approvers": ["editor"]}}}, "${ok.by}"))
    with pytest.raises(cs.Refused, match="may not decide"):
        run.approve("ok", user="intern")
    run.approve("ok", user="editor")
    assert run.result() == ["editor"]


def test_the_fixture_needs_no_other_plugin_and_imports_the_engine_only_when_used(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import sys\n"
        "def test_cheap():\n"
        "    assert not {'pydantic', 'apsw', 'callsheet.engine'} & set(sys.modules)\n"
        "def test_flow(callsheet_harness):\n"
        "    import callsheet as cs\n"
        "    assert callsheet_harness.run(cs.load('nap.yaml')) == 'awake'\n"
    )
    (tmp_path / "nap.yaml").write_text("flow: nap\nnodes: {nap: {sleep: 2d}}\noutput: awake\n")
    command = [sys.executable, "-m", "pytest", "-p", "callsheet.testing.plugin", "-W", "error"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
