"""A value is validated where it enters the run, so that conditions, approvals and steps see the same."""

import datetime as dt
import enum
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, create_model, field_validator
from typing_extensions import TypedDict

import callsheet as cs
from callsheet.flow.define import define
from tests.support.model_server import calls
from tests.support.scripted_server import Reply, ScriptedServer


class Transfer(BaseModel):
    country: str
    ref: UUID = Field(default_factory=uuid4)

    @field_validator("country")
    @classmethod
    def code(cls, country):
        if len(country) != 2:
            raise ValueError("two letters")
        return country.upper()


class Mode(enum.Enum):
    HARD = "hard"


GOOD, BAD = {"country": "ir"}, {"country": "iran"}
WIRED = []


@pytest.fixture
def db(sqlite_url):
    WIRED.clear()
    return sqlite_url


@cs.step
def wire(t: Transfer) -> str:
    """Sends money."""
    WIRED.append(t)
    return "sent"


@cs.flow
def guarded(t: Transfer) -> str:
    return wire(cs.approval(t, when=t.country == "IR").value)


def document(flows=(), **nodes):
    written = {"flow": "f", "nodes": nodes}
    flows = {each.name: each for each in flows}
    return cs.Flow(define(written, steps={"wire": wire}, models={"Transfer": Transfer}, flows=flows))


def after(source):
    """`source` gives a Transfer, which needs approval for one country."""
    ok = {"when": "${t.country == 'IR'}", "approval": {"show": "${t}"}}
    return document(t=source, ok=ok, w={"call": "wire", "with": {"t": "${ok.value}"}})


async def approved(run):
    """What the run's one approval showed, once it has been given and the run has ended."""
    [waiting] = (await run.settled()).waiting
    shown = (await run.approval(waiting.task)).show
    await run.approve(waiting.task, user="cfo")
    assert (await run.settled()).state == "SUCCEEDED"
    return shown


def wired():
    [transfer] = WIRED
    assert transfer.country == "IR"
    return transfer.model_dump(mode="json")


ASK = {"instructions": "Go."}
DECIDERS = {
    "agent": ({"agent": ASK, "retry": {"delay": 0.001}}, lambda value: value),
    "with tools": ({"agent": ASK | {"tools": ["wire"]}}, lambda value: value),
    "planner": ({"planner": ASK | {"tools": ["wire"]}}, lambda value: {"done": value}),
    "supervisor": ({"supervisor": ASK | {"team": ["wire"]}}, lambda value: {"done": value}),
}


@pytest.mark.parametrize("kind", DECIDERS)
async def test_an_answer_is_tidied_or_asked_for_again(kind, model, running):
    node, answer = DECIDERS[kind]
    model.then(answer(BAD), answer(GOOD))
    async with running(after(node | {"returns": "Transfer"})) as run:
        assert await approved(run) == wired()
    assert "two letters" in model.prompt()


async def test_a_traced_agent(model, running):
    @cs.agent
    def extract(text: str) -> list[Transfer]:
        """Extract."""

    @cs.flow
    def traced() -> str:
        return guarded(extract("text")[0])

    model.then({"value": [GOOD]})
    async with running(traced) as run:
        assert await approved(run) == wired()


async def test_a_reply(db):
    flow = after({"http": {"resource": "bank", "path": "/"}, "returns": "Transfer", "retry": {"delay": 0.001}})
    with ScriptedServer(Reply(BAD), Reply(GOOD)) as server:
        config = cs.Config.parse({"resources": {"bank": {"base_url": server.url}}})
        async with cs.Engine(db, flows=[flow], config=config) as engine:
            assert await approved(await engine.start(flow)) == wired()


async def test_a_signal(running):
    async with running(after({"wait": "go", "returns": "Transfer"})) as run:
        with pytest.raises(cs.Refused, match=r"data\.country.*two letters"):
            await run.signal("go", BAD)
        await run.signal("go", GOOD)
        assert await approved(run) == wired()


async def test_a_signal_from_a_process_without_the_flow_passes_no_approval_by(db, running):
    flow = after({"wait": "go", "returns": "Transfer"})
    async with running(flow) as run:
        await run.settled()
    async with cs.Engine(db) as bare:
        await bare.run("r").signal("go", GOOD)
    async with running(flow) as run:
        assert ((await run.settled()).error["type"], WIRED) == ("Altered", [])


def calling(value, **keys):
    return {"flow": "guarded", "with": {"t": value}, **keys}


async def test_a_sub_flows_input_outlasts_a_restart_and_a_fork(running):
    flow = document([guarded], s=calling(GOOD))
    async with running(flow) as run:
        [waiting] = (await run.settled()).waiting
        shown = (await run.approval(waiting.task)).show
    async with running(flow) as run:
        assert await approved(await run.fork(waiting.task, replace=True)) == wired() == shown


async def test_a_sub_flows_input_outlasts_a_retry(running):
    refs = []

    @cs.step(writes=False)
    def note(ref: UUID) -> None:
        refs.append(ref)
        if len(refs) == 1:
            raise cs.Permanent("no")

    @cs.flow
    def inner(t: Transfer) -> None:
        return note(t.ref)

    async with running(document([inner], s={"flow": "inner", "with": {"t": GOOD}})) as run:
        await run.settled()
        await run.retry()
        await run.result()
    assert refs[0] == refs[1]


async def test_a_sub_flow_refuses_what_it_would_refuse_alone(finish):
    assert "two letters" in (await finish(document([guarded], s=calling(BAD)))).error["message"]


async def test_a_sub_flow_does_not_alter_what_an_approval_went_by(finish):
    ok = {"when": False, "approval": {"show": GOOD}}
    view = await finish(document([guarded], ok=ok, s=calling("${ok.value}")))
    assert (view.error["type"], WIRED) == ("Altered", [])


def plan(value, name="a", **more):
    return {"tasks": [{"name": name, "call": "wire", "with": {"t": value}, **more}]}


TOOLS = {"wire": {"call": "wire", "approval": {"when": "${args.t.country == 'IR'}"}}}


@pytest.mark.parametrize("kind", ["agent", "planner"])
async def test_a_tools_arguments_are_tidied_or_asked_for_again(kind, model, running):
    if kind == "agent":
        model.then(calls(("wire", {"t": BAD})), calls(("wire", {"t": GOOD})), "Done.")
    else:
        model.then(plan(BAD), plan(GOOD, **{"$read": {"with": {"t": {"country": "DE"}}}}), {"done": 1})
    async with running(document(a={kind: ASK | {"tools": TOOLS}})) as run:
        assert await approved(run) == {"t": wired()}
    assert "two letters" in model.prompt(1) and "edited" not in model.prompt()


async def test_a_made_up_value_does_not_hide_a_repeated_call(model, finish):
    model.then(plan({"country": "de"}), plan({"country": "de"}, "b"))
    view = await finish(document(a={"planner": ASK | {"tools": TOOLS}}))
    assert (view.error["type"], len(WIRED)) == ("RepeatedCall", 1)


async def test_a_tools_approval_has_every_default(model, running):
    class Options(BaseModel):
        cc: list[str] = Field(default_factory=lambda: ["all"])

    got, unset = [], object()

    @cs.step
    def pay(
        account: str,
        amount: Decimal = Decimal(5000),
        mode: Mode = Mode.HARD,
        day: dt.date = dt.date(2027, 1, 1),
        to: tuple[str, ...] = ("a",),
        options: Options = Options(),  # noqa: B008
        ref: UUID = Field(default_factory=uuid4),  # noqa: B008
        other: Any = unset,
    ) -> None:
        """Pays."""
        got.append((amount, mode, to, ref, other))

    tool = {"call": "pay", "with": {"account": "x"}, "approval": {"when": "${args.amount > 100}"}}
    flow = cs.Flow(define({"flow": "f", "nodes": {"a": {"agent": ASK | {"tools": {"pay": tool}}}}}, steps={"pay": pay}))
    model.then(calls(("pay", {})), "Done.")
    async with running(flow) as run:
        shown = await approved(run)
    assert got == [(Decimal(5000), Mode.HARD, ("a",), UUID(shown.pop("ref")), unset)]
    defaults = {"amount": "5000", "mode": "hard", "day": "2027-01-01", "to": ["a"], "options": {"cc": ["all"]}}
    assert shown == {"account": "x", **defaults}


@pytest.mark.parametrize(("keys", "ending"), [({}, [120]), ({"approval": {"when": "${args.net > 110}"}}, "Altered")])
async def test_a_validator_that_changes_an_argument_each_time_runs_once_and_not_past_an_approval(
    keys, ending, model, finish
):
    got = []

    @cs.step
    def charge(net: Annotated[int, AfterValidator(lambda net: net + 20)]) -> None:
        """Charges."""
        got.append(net)

    nodes = {"a": {"agent": ASK | {"tools": {"charge": {"call": "charge", **keys}}}}}
    model.then(calls(("charge", {"net": 100})), "Done.")
    view = await finish(cs.Flow(define({"flow": "f", "nodes": nodes}, steps={"charge": charge})))
    assert (got or view.error["type"]) == ending


class Place(BaseModel):
    country: str

    @field_validator("country")
    @classmethod
    def code(cls, country):
        return Transfer.code(country)


class Spot(TypedDict):
    country: str


@cs.flow
def look_alikes() -> Spot:
    cs.wait("place", returns=Place)
    return cs.wait("spot", returns=Spot)


@pytest.mark.parametrize("is_traced", [True, False])
async def test_a_type_that_names_no_class_gets_no_validators(is_traced, running):
    nodes = {"a": {"wait": "place", "returns": "Place"}, "b": {"wait": "spot", "returns": {"country": "str"}}}
    written = cs.Flow(define({"flow": "f", "nodes": nodes, "output": "${b}"}, steps={}, models={"Place": Place}))
    async with running(look_alikes if is_traced else written) as run:
        await run.signal("spot", BAD)
        await run.signal("place", GOOD)
        assert await run.result() == BAD


async def test_a_cached_answer_that_a_new_validator_refuses_is_asked_for_again(model, db, config):
    def asking(cls):
        node = {"agent": ASK, "returns": "T", "cache": "1h", "retry": {"delay": 0.001}}
        return cs.Flow(define({"flow": "f", "nodes": {"t": node}, "output": "${t}"}, steps={}, models={"T": cls}))

    model.then(BAD, GOOD)
    for cls, result in ((create_model("Place", country=str), BAD), (Place, {"country": "IR"})):
        async with cs.Engine(db, flows=[flow := asking(cls)], config=config) as engine:
            assert await (await engine.start(flow)).result() == result
