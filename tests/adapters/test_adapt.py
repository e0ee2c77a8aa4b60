"""The public interface, with an adapter of the test's own."""

import logging

import pytest
from pydantic import BaseModel

import callsheet as cs
from callsheet.adapters import Adapter, Done, Pause
from tests.adapters.frameworks import decide, flow_of, outcome

COMPENSATED = {"undo": [], "done": [], "fails": cs.Permanent("no")}


class Scripted(Adapter):
    """Each turn gives or raises the next item, and the last gives the prompt."""

    name, returns = "helper", str

    def __init__(self, *turns):
        self.turns = turns

    async def advance(self, inputs, state, answers):
        index = state or 0
        if index == len(self.turns):
            return Done(inputs["prompt"])
        if isinstance(turn := self.turns[index], Exception):
            raise turn
        return turn if isinstance(turn, Done) else Pause(index + 1, turn)


async def test_the_lowering_hides_none_of_the_callers_names(sqlite_url):
    helper = cs.adapt(Scripted([], []))

    @cs.flow
    def many(words: list[str]):
        turn = cs.set("t", name="turn")
        return cs.map(words, lambda word: helper(cs.format("{}{}{}", turn, word, cs.index())))

    assert (await outcome(sqlite_url, many, {"words": ["a", "${b}"]})).output == ["ta0", "t${b}1"]


async def test_approvers_and_a_fatal_rejection(sqlite_url):
    flow = flow_of(Scripted(["Go?"]), approvers=["ann"], on_reject="fail")
    [waiting] = (await outcome(sqlite_url, flow)).waiting
    assert (waiting.task, waiting.approvers) == ("helper.turn[1].ask[0]", ["ann"])
    assert (await decide(sqlite_url, flow, "reject", waiting.task)).error["type"] == "Rejected"


async def test_a_person_may_supply_the_value_but_not_a_state(sqlite_url):
    flow = flow_of(Scripted([], cs.Unknown("lost")))
    [waiting] = (await outcome(sqlite_url, flow)).waiting
    async with cs.Engine(sqlite_url, flows=[flow], config=cs.Config()) as engine:
        run = engine.run("r")
        for wrong in ({"state": 2, "ask": []}, {"value": 3}):
            with pytest.raises(cs.Refused):
                await run.resolve(waiting.task, "output", output=wrong)
        await run.resolve(waiting.task, "output", output={"value": "by hand"})
        assert await run.result() == "by hand"


@pytest.mark.parametrize(
    ("turns", "state"),
    [([RuntimeError("?")], "BLOCKED"), ([cs.Permanent("no")], "SUCCEEDED"), ([[], cs.Permanent("no")], "BLOCKED")],
)
async def test_a_fallback_does_not_run_beside_a_turn_that_may_have_acted(sqlite_url, turns, state):
    helper = cs.adapt(Scripted(*turns))

    @cs.flow
    def guarded(question: str):
        return helper.options(fallback=lambda: "instead")(question)

    assert (await outcome(sqlite_url, guarded)).state == state


async def test_it_can_be_a_compensation(sqlite_url):
    undo, done, fails = (cs.adapt(Scripted(turn), name=name) for name, turn in COMPENSATED.items())

    @cs.flow
    def saga(question: str):
        return fails(done.options(compensate=lambda result: undo(result))(question))

    view = await outcome(sqlite_url, saga)
    assert (view.state, [task.path for task in view.tasks if task.undone]) == ("FAILED", ["done"])


async def test_the_output_is_held_to_its_contract(sqlite_url):
    [waiting] = (await outcome(sqlite_url, flow_of(Scripted(Done(3))))).waiting
    assert waiting.reason == "unknown"


async def test_a_direct_call_does_every_turn_but_cannot_ask():
    assert await cs.adapt(Scripted([], []))("hello") == "hello"
    with pytest.raises(cs.Permanent, match="needs an approval"):
        await cs.adapt(Scripted(["Go?"]))("hello")


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        (len, {}, "use @cs.step"),
        (Scripted(), {"name": ""}, "has no name"),
        (Scripted(), {"max_turns": 0}, "max_turns"),
        (Scripted(), {"approvers": "ann"}, "list of one or more names"),
        (Scripted(), {"inputs": {"a b": str}}, "cannot take its inputs"),
    ],
)
def test_bad_arguments(target, settings, message):
    with pytest.raises(cs.Refused, match=message):
        cs.adapt(target, **settings)


async def test_any_steps_logs_are_tagged_and_extra_still_works(sqlite_url, caplog):
    @cs.step
    def noisy() -> None:
        logging.getLogger("app").warning("inside", extra={"task": "mine"})

    @cs.flow
    def logs():
        return noisy()

    view = await outcome(sqlite_url, logs, {})
    logging.getLogger("app").warning("outside")
    inside, outside = (record for record in caplog.records if record.name == "app")
    assert (inside.trace_id, inside.run_id, inside.task) == (view.trace_id, "r", "mine")
    assert not hasattr(outside, "trace_id")


def test_a_flow_keeps_the_steps_of_its_modules_that_it_no_longer_calls(tmp_path):
    (tmp_path / "kept_steps.py").write_text("import callsheet as cs\n@cs.step\ndef old() -> int: return 1\n")
    (tmp_path / "f.yaml").write_text("flow: f\nmodules: [kept_steps]\nnodes: {a: {set: 1}}\n")
    flow = cs.load(tmp_path / "f.yaml")
    assert (list(flow.steps), flow.spec["steps"]) == (["old"], {})


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


async def test_a_model_that_a_turn_is_given_keeps_its_unset_fields(sqlite_url):
    class Patching(Adapter):
        name, inputs, returns = "patching", {"patch": Patch}, dict

        async def advance(self, inputs, state, answers):
            return Done(inputs["patch"].model_dump(exclude_unset=True))

    @cs.flow
    def patched(patch: Patch):
        return cs.adapt(Patching())(patch)

    assert (await outcome(sqlite_url, patched, {"patch": Patch(name="Ann")})).output == {"name": "Ann"}
