"""A write gets what its signer saw or typed, whatever validators and defaults would make of an edit."""

import dataclasses
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, create_model, model_validator
from typing_extensions import TypedDict

import callsheet as cs
from tests.promise.bank import approve, settled

Packs = Annotated[int, AfterValidator(lambda units: -(-units // 12) * 12)]
WAYS = ["input", "result", "review", "tool"]


async def put(engine, way, kind, shown, **keys):
    """Gives a function that signs an edit, and returns what the write has been given."""
    paid, adapter = [], TypeAdapter(kind)

    @cs.step(writes=False)
    def draft() -> kind:
        return adapter.validate_python(shown)

    @cs.step
    def pay(order: kind) -> None:
        paid.append(adapter.dump_python(order, mode="json"))

    @cs.step(writes=False)
    def decide(results: Any) -> Any:
        return {"done": 1} if results else {"tasks": [{"name": "p", "call": member.name, "with": {"order": shown}}]}

    @cs.flow
    def settle(order: kind) -> None:
        return pay(order)

    member = settle if way == "flow as tool" else pay

    @cs.supervisor(decide=decide, team=[cs.tool(member, approval=True)])
    def lead() -> Any: ...

    @cs.flow
    def buy(order: kind) -> Any:
        if "tool" in way:
            return lead()
        if way == "review":
            return pay(draft.options(review_if={"approvers": ["cfo"], **keys})())
        return pay(cs.approval(order if way == "input" else draft(), **keys).value)

    run = await settled(engine, buy, {"order": shown})
    [waiting] = (await run.show()).waiting

    async def sign(value):
        assert await approve(run, waiting.task, value={"order": value} if "tool" in way else value) == "SUCCEEDED"
        return paid

    return sign


class Order(BaseModel):
    units: Packs


@dataclasses.dataclass
class Box:
    units: Packs


class Note(BaseModel):
    text: str


class Invoice(BaseModel):
    qty: int
    price: int
    total: int = 0

    @model_validator(mode="after")
    def add_up(self):
        self.total = self.qty * self.price
        return self


def holding(kind):
    return create_model("Holder", part=(kind, ...))


SHAPES = {
    "itself": (lambda kind: kind, lambda part: part, ""),
    "list": (lambda kind: list[kind], lambda part: [part], r"\[0\]"),
    "mapping": (lambda kind: dict[str, kind], lambda part: {"a": part}, r"\.a"),
    "union": (lambda kind: holding(list[Note | kind] | None), lambda part: {"part": [part]}, r"\.part\[0\]"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("shape", "kind"), [*((shape, Order) for shape in SHAPES), ("list", Box)])
async def test_an_edit_that_a_validator_would_change_is_refused_with_what_it_would_become(engine, way, shape, kind):
    typed, around, place = SHAPES[shape]
    sign = await put(engine, way, typed(kind), around({"units": 24}))
    with pytest.raises(cs.Refused, match=rf"{place}\.units would become 36"):
        await sign(around({"units": 25}))
    assert await sign(around({"units": 36})) == [around({"units": 36})]


@pytest.mark.parametrize("way", ["input", "tool", "flow as tool"])
async def test_so_it_is_by_a_parameters_own_validator(engine, way):
    sign = await put(engine, way, Packs, 24)
    with pytest.raises(cs.Refused, match="would become 36"):
        await sign(25)
    assert await sign(36) == [36]


@pytest.mark.parametrize(
    ("kind", "tidy", "shown", "edit", "becomes"),
    [
        (list[int], sorted, [1], [2, 1], r"part\[0\] would become 1"),
        (list[int], lambda items: items[:1], [1], [2, 1], r"part would become \[2\]"),
        (set[int], lambda items: items | {1}, [1], [2], r"part would become \[[12],[12]\]"),
        (dict[str, int], lambda fees: fees | {"fee": 1}, {"fee": 1}, {"a": 2}, 'part would become {"a":2,"fee":1}'),
        (dict[str, int], lambda fees: {k.upper(): v for k, v in fees.items()}, {}, {"a": 2}, 'become {"A":2}'),
        (Decimal, lambda sum: round(sum, 2), "1.00", "1.239", 'part would become "1.24"'),
    ],
)
async def test_a_change_of_any_part_counts(engine, kind, tidy, shown, edit, becomes):
    sign = await put(engine, "result", holding(Annotated[kind, AfterValidator(tidy)]), {"part": shown})
    with pytest.raises(cs.Refused, match=becomes):
        await sign({"part": edit})


@pytest.mark.parametrize("way", WAYS)
async def test_another_spelling_is_no_change(engine, way):
    class Spelt(BaseModel):
        sum: Annotated[Decimal, AfterValidator(lambda sum: round(sum, 2))]
        rate: float
        at: datetime
        id: UUID

    shown = {"sum": "1.00", "rate": 0.5, "at": "2027-01-01T00:00:00Z", "id": str(UUID(int=1))}
    sign = await put(engine, way, Spelt, shown)
    [paid] = await sign({"sum": 7, "rate": 7, "at": "2027-01-02T00:00:00+00:00", "id": str(UUID(int=255)).upper()})
    assert paid == {"sum": "7.00", "rate": 7.0, "at": "2027-01-02T00:00:00Z", "id": str(UUID(int=255))}


@pytest.mark.parametrize("way", WAYS)
async def test_an_edit_that_a_validator_would_take_back_is_no_plain_approval(engine, way):
    sign = await put(engine, way, Invoice, shown := {"qty": 2, "price": 100, "total": 200})
    with pytest.raises(cs.Refused, match="total would become 200"):
        await sign(shown | {"total": 50})


@pytest.mark.parametrize("way", ["input", "result", "review"])
async def test_a_field_that_a_validator_derives_from_an_editable_one_may_be_given(engine, way):
    sign = await put(engine, way, Invoice, {"qty": 2, "price": 100, "total": 200}, editable=["qty"])
    with pytest.raises(cs.Refused, match="total would become 300"):
        await sign({"qty": 3, "price": 100, "total": 200})
    with pytest.raises(cs.Refused, match="this changes 'price'"):
        await sign({"qty": 3, "price": 1, "total": 3})
    assert await sign(edit := {"qty": 3, "price": 100, "total": 300}) == [edit]


class Line(BaseModel):
    cents: int
    currency: str = "USD"
    on: date = Field(default_factory=date.today)
    tags: list[str] = Field(default_factory=list)


LINE = {"cents": 100, "currency": "JPY", "on": "2099-06-01", "tags": ["gift"]}


def without(name, line):
    return {key: item for key, item in line.items() if key != name}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("shape", SHAPES)
async def test_an_edit_that_leaves_a_field_to_another_default_is_refused(engine, way, shape):
    typed, around, _ = SHAPES[shape]
    sign, edit = await put(engine, way, typed(Line), around(LINE)), LINE | {"cents": 90}
    for name in ("currency", "on", "tags"):
        for line in (LINE, edit):
            with pytest.raises(cs.Refused, match=rf"leaves out '.*{name}'"):
                await sign(around(without(name, line)))
    assert await sign(around(edit)) == [around(edit)]


@pytest.mark.parametrize("way", WAYS)
async def test_a_field_may_be_left_to_a_default_that_was_shown_and_an_entry_removed(engine, way):
    line = LINE | {"currency": "USD", "tags": []}
    sign = await put(engine, way, dict[str, list[Line]], {"a": [line], "b": []})
    short = {"cents": 5, "on": "2099-06-01"}
    assert await sign({"a": [short, short]}) == [{"a": [line | short] * 2}]


class Card(BaseModel):
    kind: Literal["card"]


class Wire(BaseModel):
    kind: Literal["wire"]
    urgent: bool = True


@pytest.mark.parametrize(
    ("kind", "shown", "edit", "name"),
    [
        (list[Line], [LINE | {"currency": "USD"}, LINE], [without("currency", LINE)], "currency"),
        (list[Line], [], [without("on", LINE)], "on"),
        (dict[str, Line], {"a": LINE}, {"b": without("currency", LINE)}, "currency"),
        (Line | None, None, without("currency", LINE), "currency"),
        (Card | Wire, {"kind": "card"}, {"kind": "wire"}, "urgent"),
    ],
)
async def test_a_part_that_is_new_or_has_moved_gets_no_default_that_nobody_saw(engine, kind, shown, edit, name):
    sign = await put(engine, "result", holding(kind), {"part": shown})
    with pytest.raises(cs.Refused, match=rf"leaves out '.*{name}'"):
        await sign({"part": edit})


async def test_data_of_no_type_keeps_the_fields_for_which_its_taker_has_a_default(engine):
    @cs.step
    def pay(line: Line) -> str:
        return line.currency

    @cs.flow
    def buy(order: Any) -> str:
        return pay(cs.approval(order, name="ok").value)

    run = await settled(engine, buy, {"order": LINE | {"remark": "soon"}})
    with pytest.raises(cs.Refused, match="leaves out 'currency'"):
        await approve(run, value=without("currency", LINE))
    assert (await approve(run, value=LINE), await run.result()) == ("SUCCEEDED", "JPY")


class Item(TypedDict):
    qty: int
    note: NotRequired[str]


@pytest.mark.parametrize("way", WAYS)
async def test_an_item_need_not_gain_an_optional_field_that_only_others_have(engine, way):
    sign = await put(engine, way, list[Item], [{"qty": 1, "note": "gift"}, {"qty": 2}])
    with pytest.raises(cs.Refused, match=r"leaves out '.*\[0\]\.note'"):
        await sign([{"qty": 5}, {"qty": 2}])
    assert await sign(edit := [{"qty": 5, "note": "gift"}, {"qty": 3}]) == [edit]
