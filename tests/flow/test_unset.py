"""A model's unset fields stay unset, so a patch gains no nulls. Everything else sees all of its fields."""

import dataclasses
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel, field_validator, model_validator

import callsheet as cs
from callsheet.executors.agents.answers import judge
from callsheet.flow import unset
from callsheet.flow.codec import Codec
from callsheet.flow.template import Template
from callsheet.flow.types import schema_of
from callsheet.flow.values import decode, encode
from tests.promise.bank import NO, approve, outcome, settled
from tests.support.flows import call, flow, scripted


class Address(BaseModel):
    model_config = ConfigDict(frozen=True)
    city: str | None = None
    zip: str | None = Field(None, alias="postCode")


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    limit: Decimal = Decimal(5)
    address: Address | None = None
    ref: UUID = Field(default_factory=uuid4)


SENT = {"email": None, "address": {"city": "Oslo"}}
NAMED = Address(city="Oslo")


@cs.step(writes=False)
def draft() -> Patch:
    return Patch(**SENT)


@cs.step(writes=False)
def send(patch: Patch) -> Any:
    return patch.model_dump(mode="json", exclude_unset=True)


@cs.step(writes=False)
def move(address: Address) -> Any:
    return address.model_dump(exclude_unset=True)


@dataclasses.dataclass
class Box:
    inside: Address


class Twin(Address):
    pass


@pytest.mark.parametrize(
    ("hint", "value", "find"),
    [
        (Address | Twin, Twin(city="Oslo"), lambda it: it),
        (dict[int, list[Address]], {1: [Address(), NAMED]}, lambda it: it[1][1]),
        (tuple[int, Box], (1, Box(NAMED)), lambda it: it[1].inside),
        (RootModel[list[Address]], RootModel[list[Address]]([NAMED]), lambda it: it.root[0]),
        (set[Address], {Address(postCode="1"), NAMED}, lambda it: next(each for each in it if each.city)),
    ],
)
def test_unset_fields_come_back_unset_at_any_depth(hint, value, find):
    codec = Codec(hint, "value")
    back = codec.parse(data := codec.dump(value))
    assert (back, find(back).model_fields_set) == (value, {"city"})
    assert codec.parse(encode(decode(data))) == value
    assert unset.encode(unset.decode(data)) == data


def test_each_object_of_a_list_has_its_own_marks_and_white_space_from_outside_is_none():
    values = [Patch(name="a"), Patch(email=None, address=NAMED), Patch(name='"\t:'), Patch(name="b")]
    codec = Codec(list[Patch], "value")
    back = codec.parse(unset.encode(unset.decode(codec.dump(values))))
    assert [each.model_dump(exclude_unset=True) for each in back] == [
        each.model_dump(exclude_unset=True) for each in values
    ]
    reply = judge('{"name"\t: null, "email" \t: null}', schema_of(Patch))
    assert Codec(Patch, "value").parse(reply.output).model_fields_set == {"name", "email"}


def test_a_field_that_a_validator_fills_in_is_set():
    class Page(BaseModel):
        title: str
        slug: str | None = None

        @model_validator(mode="after")
        def name(self):
            self.slug = self.slug or self.title.lower()
            return self

    page = Codec(Page, "page").parse(unset.encode(unset.marked({"title": "A", "slug": None}, ["slug"])))
    assert page.model_dump(exclude_unset=True) == {"title": "A", "slug": "a"}


def test_a_spread_keeps_unset_what_it_does_not_replace():
    patch = unset.marked({"a": None, "b": None}, ["a", "b"])
    built = Template("${{**patch, 'b': None, 'c': unset(1)}}").evaluate(lambda _: patch)
    assert (built, unset.keys_of(built)) == ({"a": None, "b": None, "c": 1}, {"a", "c"})


def test_an_item_that_an_edit_moves_keeps_its_own_unset_fields():
    old = [unset.marked({"a": 7, "b": 2}, ["b"]), unset.marked({"b": 2, "a": 1}, ["a"])]
    assert [unset.keys_of(each) for each in unset.carried(old, [{"a": 1, "b": 2}])] == [{"a"}]


@cs.flow
def inner(patch: Patch) -> Any:
    return send(patch)


@cs.flow
def everywhere(given: Patch) -> Any:
    made = draft()
    return {
        "sent": [
            send(given),
            send(made),
            inner(made),
            inner(given),
            inner(SENT),
            cs.map(cs.map([made, given], lambda each: each), send)[1],
        ],
        "written": [
            move(NAMED),
            move(Address.model_construct(city=cs.or_(given.name, "Oslo"))),
            move(cs.if_else(made.limit > 1, NAMED, Address())),
            cs.map([NAMED], move)[0],
        ],
        "read": [made.limit + 1, given.name, made == made],
        "whole": made.address,
    }


@pytest.mark.parametrize("given", [SENT, Patch(**SENT)])
async def test_a_patch_gains_nothing_on_its_way_and_expressions_read_all_of_it(sqlite_url, given):
    async with cs.Engine(sqlite_url, flows=[everywhere]) as engine:
        result = await (await engine.start(everywhere, {"given": given})).result()
    assert result == {
        "sent": [SENT] * 6,
        "written": [{"city": "Oslo"}] * 4,
        "read": ["6", None, True],
        "whole": {"city": "Oslo", "postCode": None},
    }


@cs.flow
def reviewed() -> Any:
    return send(cs.approval(show=draft(), name="ok").value)


async def test_an_edit_sets_only_what_it_changes_in_another_engine(db):
    async with cs.Engine(db, flows=[reviewed]) as engine:
        run = await engine.start(reviewed, id="r")
        await run.wait()
        shown = (await run.task("draft")).output
    async with cs.Engine(db, flows=[reviewed]) as engine:
        run = engine.run("r")
        await approve(run, value=shown | {"name": "Bo"})
        assert await run.result() == SENT | {"name": "Bo"}


def test_a_flow_gives_its_caller_the_same(tmp_path):
    @cs.flow
    def drafted() -> Patch:
        return draft()

    assert drafted.run(db=str(tmp_path / "runs.db")).model_dump(exclude_unset=True) == SENT


class Change(BaseModel):
    name: str | None = None
    email: str | None = None
    tags: list[str] = Field(default_factory=list)

    @field_validator("name", "email")
    @classmethod
    def tidy(cls, text):
        return text.strip()

    @model_validator(mode="after")
    def one_at_a_time(self):
        if len(self.model_fields_set) != 1:
            raise ValueError("give one field")
        return self


async def test_validators_meet_only_the_fields_that_were_given(sqlite_url):
    @cs.step(writes=False)
    def echo(change: Change) -> Change:
        return change

    @cs.step(writes=False)
    def sent(change: Change, raw: Any = None) -> Any:
        return [change.model_dump(exclude_unset=True), raw]

    @cs.flow
    def passing(change: Change) -> Any:
        return sent(change)

    @cs.flow
    def changing(given: Change) -> Any:
        made, signalled = echo(given), cs.wait("go", returns=Change)
        edited = cs.approval(made, name="ok", after=[signalled]).value
        return [sent(made, made), passing(made), sent(signalled), sent(edited), sent(Change(name="a"))]

    whole = {"name": "a", "email": None, "tags": []}
    async with cs.Engine(sqlite_url, flows=[changing]) as engine:
        run = await engine.start(changing, {"given": {"name": " a"}})
        with pytest.raises(cs.Refused, match="give one field"):
            await run.signal("go", {})
        await run.signal("go", {"email": "b "})
        await run.wait()
        with pytest.raises(cs.Refused, match="give one field"):
            await approve(run, value=whole | {"email": "c"})
        await approve(run, value=whole | {"name": "c"})
        changes = [{"name": "a"}, {"email": "b"}, {"name": "c"}, {"name": "a"}]
        assert await run.result() == [[{"name": "a"}, whole], *([each, None] for each in changes)]
        await run.plan_fork("echo")


def test_what_is_left_out_for_validators_changes_no_class_and_no_value():
    class Cat(Change):
        kind: Literal["cat"] = "cat"

    class Dog(BaseModel):
        kind: Literal["dog"] = "dog"
        legs: int = 4

    class Bird(BaseModel):
        wings: int = 2

    class Hen(BaseModel):
        legs: Annotated[int, AfterValidator(abs)] = 2

    for hint, value in [(Annotated[Dog | Cat, Field(discriminator="kind")], Dog()), (Bird | Hen, Hen())]:
        codec = Codec(hint, "value")
        assert (back := codec.parse(codec.dump(value)), back.model_fields_set) == (value, set())
    assert Codec(Hen, "hen").parse(Codec(Dog, "dog").dump(Dog())).legs == 4


@pytest.mark.parametrize("writes", [False, True])
async def test_a_null_that_is_given_after_a_send_back_makes_another_request(sqlite_url, writes):
    drafts, sent = iter([Patch(name="a", ref=UUID(int=1)), Patch(name="a", ref=UUID(int=1), email=None)]), []

    @cs.step(writes=False)
    def redraft() -> Patch:
        return next(drafts)

    @cs.step(idempotent=True, writes=writes)
    def patch(patch: Patch) -> None:
        sent.append("email" in patch.model_fields_set)

    @cs.flow
    def patching(given: Patch) -> None:
        patch(given)

    @cs.flow
    def sent_back() -> None:
        made = redraft()
        cs.approval(1, name="ok", send_back_to=[made], after=[patching(made)])

    async with cs.Engine(sqlite_url, flows=[sent_back]) as engine:
        run = await settled(engine, sent_back)
        await run.send_back("ok", user="cfo", to="redraft")
        expected = ({"patching.patch": "human"}, [False]) if writes else ({"ok": "approval"}, [False, True])
        assert (await outcome(run), sent) == expected


async def test_a_fork_runs_again_what_reads_a_null_that_is_now_given(sqlite_url):
    @cs.flow
    def moving(address: Address) -> Any:
        return [move(cs.set(address)), cs.set(1, name="last")]

    async with cs.Engine(sqlite_url, flows=[moving]) as engine:
        run = await settled(engine, moving, {"address": {}})
        assert "move" in (await run.plan_fork("last")).kept
        fork = await run.fork("last", input={"address": {"city": None}})
        assert await fork.result() == [{"city": None}, 1]


async def test_a_task_that_began_with_every_field_set_keeps_its_arguments_and_request_id(sqlite_url, monkeypatch):
    pay = scripted("pay", NO, idempotent=True)
    pay.fn.__annotations__["value"] = Address
    paying = flow(p=call(cs.step(pay.fn, name="pay", idempotent=True), {"city": "${unset(None)}"}))
    async with cs.Engine(sqlite_url, flows=[paying]) as engine:
        with monkeypatch.context() as as_schema_1:
            as_schema_1.setattr(paying.root.nodes["p"], "keeps_unset", False)
            run = await settled(engine, paying)
        await run.retry()
        await run.result()
    first, second = pay.calls
    assert (second.request_id, second.value.model_fields_set) == (first.request_id, {"city"})
