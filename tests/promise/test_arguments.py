"""A write gets the value that the run has seen, whatever its types make up or would change."""

import asyncio
import dataclasses
import datetime as dt
import enum
import pathlib
import threading
from collections import defaultdict
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    HttpUrl,
    PlainSerializer,
    StringConstraints,
    computed_field,
    create_model,
    model_validator,
)

import callsheet as cs
from callsheet.flow.values import encode
from tests.promise.bank import NO, approve, ask, outcome, settled
from tests.support.flows import assert_log_gives_snapshot, call, ended, flow, safe

Upper = Annotated[str, AfterValidator(str.upper)]


class Payment(BaseModel):
    who: str
    note: str | None = None
    ref: UUID = Field(default_factory=uuid4)


class Stamped(BaseModel):
    who: str
    ref: UUID | None = None

    @model_validator(mode="after")
    def stamp(self):
        self.ref = self.ref or uuid4()
        return self


def taking(hint, *script, **options):
    """A step that notes each value in `.got`, and raises the script's errors in turn."""
    got, errors = [], list(script)

    def pay(value: hint) -> str:
        got.append(value)
        if errors:
            raise errors.pop(0)
        return "paid"

    step = cs.step(pay, **options)
    step.got = got
    return step


@pytest.mark.parametrize("hint", [Payment, Stamped])
async def test_attempts_check_and_key_share_what_a_type_makes_up(engine, hint):
    seen = []
    options = {"check": lambda value: seen.append(value), "key": lambda value: seen.append(value) or "k"}
    pay = taking(hint, TimeoutError(), TimeoutError(), idempotent=True, **options)
    run = await settled(engine, flow(p=call(pay, {"who": "ann"})))
    assert (await run.result(), len(pay.got), len(seen)) == (None, 3, 6)
    assert len({each.ref for each in (*pay.got, *seen)}) == 1
    assert pay.got[0].model_fields_set == hint(who="ann").model_fields_set
    detail = await run.task("p")
    assert detail.inputs["value"]["ref"] == str(pay.got[0].ref)
    await assert_log_gives_snapshot(run)


async def test_a_made_up_value_lasts_through_a_retry_of_the_run_in_another_engine(db):
    pay = taking(list[Payment], TimeoutError(), NO, idempotent=True, writes=True)
    definition = flow(m={"map": [1], "do": call(pay, [{"who": "ann"}, {"who": "bob"}])})
    async with cs.Engine(db, flows=[definition]) as engine:
        run = await settled(engine, definition)
        assert await outcome(run) == "FAILED"
    async with cs.Engine(db, flows=[definition]) as engine:
        await (run := engine.run(run.id)).retry(repeat=["m[0]"])
        assert await outcome(run) == "SUCCEEDED"
    assert pay.got[0] == pay.got[1] == pay.got[2] and pay.got[0][0].ref != pay.got[0][1].ref


async def test_work_that_was_undone_gets_a_new_value_with_its_new_request_id(engine):
    pay = taking(Payment)
    nodes = {"p": call(pay, {"who": "ann"}, compensate=call(safe("undo"))), "q": call(safe("q", NO), after=["p"])}
    run = await settled(engine, flow(**nodes))
    await run.retry()
    assert await outcome(run) == "SUCCEEDED"
    assert pay.got[0].ref != pay.got[1].ref


async def test_a_fork_that_keeps_a_request_id_keeps_the_value(engine):
    got, began = [], asyncio.Event()

    @cs.step(idempotent=True)
    async def pay(value: Payment) -> None:
        got.append((value.ref, cs.context().command.request_id))
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()

    run = await engine.start(flow(p=call(pay, {"who": "ann"})))
    await began.wait()
    await (await run.fork("p", replace=True)).result()
    assert got[0] == got[1]


@pytest.mark.parametrize("when", [True, False])
async def test_a_write_after_an_approval_does_not_run_on_an_altered_value(engine, when):
    pay, other = taking(dict[str, Upper], key=lambda value: 1 / 0), taking(Any, name="other")
    policy = {"on_failure": "skip", "fallback": call(other), "after": ["ok"]}
    run = await settled(engine, flow(ok=ask() | {"when": when}, p=call(pay, {"to": "ir"}, **policy)))
    if when:
        await approve(run)
    error = (await ended(run)).error
    assert (error["type"], pay.got, other.got) == ("Altered", [], [])
    assert "'value.to'" in error["message"] and "through a step that returns this type" in error["message"]


async def test_validators_still_tidy_for_a_read_and_where_no_approval_guards(engine):
    read, early, tidy = taking(Upper, writes=False), taking(Upper, name="early"), taking(Upper, name="tidy")
    nodes = {"ok": ask() | {"when": False}, "r": call(read, "a", after=["ok"]), "t": call(tidy, "C", after=["ok"])}
    run = await settled(engine, flow(e=call(early, "b"), **nodes))
    assert (await outcome(run), read.got, early.got, tidy.got) == ("SUCCEEDED", ["A"], ["B"], ["C"])


class Mode(enum.Enum):
    HARD = "hard"


@dataclasses.dataclass
class Lowered:
    name: str

    def __post_init__(self):
        self.name = self.name.lower()


class Aliased(BaseModel):
    to: Upper = Field(alias="payee")


def checked(hint, change=lambda value: value):
    return Annotated[hint, AfterValidator(change)]


class Member(BaseModel, frozen=True):
    name: Upper
    share: Decimal = Decimal(1)


class Team(BaseModel):
    members: set[Member]
    lead: Upper = "A"


@pytest.mark.parametrize(
    ("hint", "given", "altered"),
    [
        (checked(Decimal, lambda d: d.quantize(Decimal("0.01"))), "1.5", None),
        (checked(Decimal), 1.1, None),
        (checked(dt.datetime), "2027-01-01T10:00:00+00:00", None),
        (checked(dt.timedelta), "PT60M", None),
        (checked(UUID), "A" * 32, None),
        (checked(tuple[float, Mode]), [1, "hard"], None),
        (checked(set[UUID]), ["A" * 32, "b" * 32, "A" * 32], None),
        (checked(dict[UUID, Decimal]), {"A" * 32: 1}, None),
        (checked(HttpUrl), "https://example.com", None),
        (checked(pathlib.Path), "a//b", None),
        (checked(Payment | None), {"who": "ann", "undeclared": 1}, None),
        (Aliased, {"payee": "X"}, None),
        (Aliased, {"payee": "x"}, "value.payee"),
        (Aliased, {"to": "x"}, "value.to"),
        (checked(Decimal, lambda d: d * 2), "900", "value"),
        (checked(list[int], sorted), [2, 1], "value[0]"),
        (checked(list[int], lambda items: [*items, 1]), [2], "value"),
        (checked(set[str], lambda items: items | {"all"}), ["a"], "value"),
        (checked(dict[str, int], lambda items: {}), {"a": 1}, "value"),
        (set[Upper], ["a"], "value"),
        (Team, {"members": [{"name": "A"}, {"name": "B", "share": 0.5}]}, None),
        (Team, {"members": [{"name": "A"}, {"name": "b"}]}, "value.members"),
        (Team, {"members": [{"name": "A"}], "lead": "a"}, "value.lead"),
        (dict[Upper, int], {"a": 1}, "value"),
        (Annotated[str, StringConstraints(strip_whitespace=True)], " a", "value"),
        (list[Lowered], [{"name": "a"}, {"name": "B"}], "value[1].name"),
        (Stamped, {"who": "ann", "ref": None}, "value.ref"),
    ],
)
def test_what_counts_as_altered(hint, given, altered):
    step, data = taking(hint), encode({"value": given})
    step.parse_inputs(data)
    assert step.altered_input(data) == altered


def test_plain_types_and_empty_defaults_are_not_looked_at():
    class Plain(BaseModel):
        amount: Decimal
        tags: list[str] = Field(default_factory=list)

    assert not taking(Plain).may_differ


class Tally(Payment):
    counts: dict[str, int] = Field(default_factory=lambda: defaultdict(int))
    rate: float = Field(default_factory=lambda: 1)
    lock: Any = Field(default_factory=threading.Lock, exclude=True)


async def test_an_empty_default_that_json_would_spoil_arrives_whole(engine):
    pay = taking(Tally, TimeoutError(), idempotent=True)
    await settled(engine, flow(p=call(pay, {"who": "ann"})))
    first, second = pay.got
    assert (first.ref, first.counts["new"], second.counts["new"], second.rate) == (second.ref, 0, 0, 1)


@pytest.mark.parametrize(
    ("hint", "factory"),
    [
        (Annotated[dt.datetime, PlainSerializer(lambda at: at.date().isoformat())], dt.datetime.now),
        (Any, dt.date.today),
        (Any, threading.Lock),
        (int, uuid4),
        (dict[str, Any], lambda: {"seen": (), "id": uuid4().hex}),
    ],
)
async def test_a_step_is_not_run_with_a_default_that_its_next_attempt_would_not_get(engine, hint, factory):
    pay = taking(create_model("Spoilt", at=(hint, Field(default_factory=factory))), idempotent=True)
    run = await settled(engine, flow(p=call(pay, {})))
    with pytest.raises(cs.RunFailed, match=r"step 'pay' was not run.*at\b.*Declare the type that its factory makes"):
        await run.result()
    assert pay.got == []


class Line(BaseModel):
    qty: int

    @computed_field
    def cost(self) -> int:
        return self.qty * 100


class Order(BaseModel):
    lines: list[Line]

    @computed_field
    def total(self) -> int:
        return sum(line.cost for line in self.lines)


@pytest.mark.parametrize("limits", [{}, {"editable": ["lines"]}])
async def test_computed_fields_follow_an_edit_and_need_the_flows_code(sqlite_url, limits):
    @cs.step(writes=False)
    def quote() -> Order:
        return Order(lines=[Line(qty=1)])

    @cs.flow
    def ordering() -> Any:
        order = quote()
        levels = [{"approvers": ["lead"]}, {"approvers": ["cfo"], "when": order.total > 1000}]
        return cs.approval(order, levels=levels, name="ok", **limits).value

    edit = {"lines": [{"qty": 50, "cost": 100}], "total": 100}
    async with cs.Engine(sqlite_url, flows=[ordering]) as engine, cs.Engine(sqlite_url, worker=False) as bare:
        run = await settled(engine, ordering)
        with pytest.raises(cs.Refused, match="fields that it computes"):
            await approve(bare.run(run.id), user="lead", value=edit)
        with pytest.raises(cs.Refused, match="total would become 5000"):
            await approve(run, user="lead", value=edit | {"total": 7})
        await approve(run, user="lead", value=edit)
        await approve(run, user="cfo")
        assert await run.result() == {"lines": [{"qty": 50, "cost": 5000}], "total": 5000}


async def test_a_field_that_is_only_called_read_only_is_not_editable(engine):
    class Quote(Line):
        price: int = Field(json_schema_extra={"readOnly": True})

    @cs.step(writes=False)
    def quote() -> Quote:
        return Quote(qty=1, price=5)

    @cs.flow
    def quoting() -> Any:
        return cs.approval(quote(), editable=["qty"], name="ok").value

    run = await settled(engine, quoting)
    with pytest.raises(cs.Refused, match="this changes 'price'"):
        await approve(run, value={"qty": 2, "price": 1, "cost": 100})
