"""A write gets what its signer saw or typed, whatever validators and defaults would make of an edit."""

import dataclasses
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, computed_field, create_model, model_validator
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


@pytest.mark.parametrize("way", [*WAYS, "flow as tool"])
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


@pytest.mark.parametrize("way", [*WAYS, "flow as tool"])
@pytest.mark.parametrize("kind", [Any, dict[str, Any]])
async def test_data_of_no_type_keeps_the_fields_that_were_shown(engine, way, kind):
    sign = await put(engine, way, kind, {"fee": 0, "lines": [{"qty": 1, "note": "gift"}, {"qty": 2}]})
    with pytest.raises(cs.Refused, match=r"leaves out '.*fee', which was shown. To clear it, give null"):
        await sign({"lines": []})
    with pytest.raises(cs.Refused, match=r"leaves out '.*\[0\]\.note'"):
        await sign({"fee": 0, "lines": [{"qty": 5}]})
    assert await sign(edit := {"fee": None, "lines": [{"qty": 5, "note": ""}, {"qty": 3}]}) == [edit]


async def test_a_mapping_keeps_only_the_keys_for_which_a_step_has_a_default(engine):
    @cs.step(writes=False)
    def hand_on(data: Any) -> Any:
        return data

    @cs.step
    def pay(line: Line) -> str:
        return line.currency

    @cs.flow
    def buy(order: dict[str, str | int]) -> str:
        return pay(hand_on(cs.approval(order, name="ok").value))

    line = {"cents": 1, "currency": "JPY"}
    run = await settled(engine, buy, {"order": line | {"remark": "soon"}})
    with pytest.raises(cs.Refused, match="leaves out 'currency'"):
        await approve(run, value={"cents": 2})
    assert (await approve(run, value=line), await run.result()) == ("SUCCEEDED", "JPY")


class Item(TypedDict):
    qty: int
    note: NotRequired[str]


@pytest.mark.parametrize("way", WAYS)
async def test_an_item_need_not_gain_an_optional_field_that_only_others_have(engine, way):
    sign = await put(engine, way, list[Item], [{"qty": 1, "note": "gift"}, {"qty": 2}])
    with pytest.raises(cs.Refused, match=r"leaves out '.*\[0\]\.note'"):
        await sign([{"qty": 5}, {"qty": 2}])
    assert await sign(edit := [{"qty": 5, "note": "gift"}, {"qty": 3}]) == [edit]


class Goods(BaseModel):
    price: int

    @computed_field
    @property
    def total(self) -> int:
        return self.price


class Rent(BaseModel):
    price: Annotated[int, AfterValidator(lambda price: min(price, 600))]

    @computed_field
    @property
    def total(self) -> int:
        return self.price * 12


class Quotes(BaseModel):
    rent: Rent
    goods: list[Goods]


@cs.step(writes=False)
def quote() -> Quotes:
    return Quotes(rent=Rent(price=1), goods=[Goods(price=1)])


@pytest.mark.parametrize("is_second", [False, True])
@pytest.mark.parametrize(("part", "price", "total"), [("rent", 500, 6000), ("goods", 900, 900)])
async def test_an_edit_is_read_by_its_own_class_and_not_by_one_with_the_same_fields(
    engine, part, price, total, is_second
):
    @cs.flow
    def buy() -> int:
        shown = quote().rent if part == "rent" else quote().goods[0]
        if is_second:
            shown = cs.approval(shown, when=False).value
        return cs.approval(shown, name="ok").value.total

    run = await settled(engine, buy, {})
    if part == "rent":
        with pytest.raises(cs.Refused, match="price would become 600"):
            await approve(run, value={"price": 900, "total": 12})
    await approve(run, value={"price": price, "total": 12 if part == "rent" else 1})
    assert await run.result() == total


@pytest.mark.parametrize("way", ["result", "review"])
async def test_each_part_of_an_edit_is_worked_out_by_its_own_class(engine, way):
    def quotes(rent, goods):
        return {"rent": {"price": 2, "total": rent}, "goods": [{"price": 3, "total": goods}]}

    sign = await put(engine, way, Quotes, {"rent": {"price": 1}, "goods": [{"price": 1}]})
    assert await sign(quotes(24, 3)) == [quotes(24, 3)]


async def test_an_edit_is_refused_if_its_class_cannot_be_told_and_matters(engine):
    @cs.flow
    def buy() -> int:
        quotes = quote()
        return cs.approval({"price": quotes.rent.price, "total": quotes.rent.total}, name="ok").value["total"]

    run = await settled(engine, buy, {})
    with pytest.raises(cs.Refused, match=r"may be (Rent or Goods|Goods or Rent)"):
        await approve(run, value={"price": 5, "total": 60})


@pytest.mark.parametrize("way", ["result", "review"])
async def test_a_computed_field_is_not_given_a_value_that_does_not_follow(engine, way):
    sign = await put(engine, way, Goods, {"price": 20})
    for price in (20, 30):
        with pytest.raises(cs.Refused, match=f"total would become {price}"):
            await sign({"price": price, "total": 5})
    assert await sign({"price": 30, "total": 20}) == [{"price": 30, "total": 30}]


@pytest.mark.parametrize("way", WAYS)
async def test_a_validator_on_a_lists_items_holds_without_a_class(engine, way):
    sign = await put(engine, way, list[Packs], [24])
    with pytest.raises(cs.Refused, match=r"\[1\] would become 36"):
        await sign([24, 25])
    assert await sign([24, 36]) == [[24, 36]]
