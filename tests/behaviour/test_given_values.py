"""Values from outside a run: Decimals keep their digits, and their types' rules hold before anything is stored."""

import asyncio
import enum
import functools
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field, computed_field, field_validator, model_validator

import callsheet as cs
from callsheet.flow.decimals import decode_exactly
from callsheet.flow.define import define

DIGITS = "1.000000000000000001"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CALLSHEET_DB", raising=False)


class Order(BaseModel):
    amount: Decimal = Field(gt=0, decimal_places=2)
    limit: Decimal = Decimal(100)
    currency: str = "USD"
    id: uuid.UUID = Field(default_factory=uuid.uuid4)

    @field_validator("currency")
    @classmethod
    def in_capitals(cls, currency):
        return currency.upper()

    @model_validator(mode="after")
    def within_limit(self):
        if self.amount > self.limit:
            raise ValueError("the amount is over the limit")
        return self


@cs.step(idempotent=True)
def spell(amount: Decimal) -> str:
    return str(amount)


@cs.step(idempotent=True)
def draft() -> Order:
    return Order(amount=5)


@cs.flow
def whole(order: Order) -> Any:
    return cs.approval(order).value


@cs.flow
def partly(order: Order) -> Any:
    return cs.approval({"sum": order.amount}).value


@cs.flow
def drafted(order: Order) -> Any:
    return cs.approval([draft()]).value


@cs.flow
def nested(order: Order) -> Any:
    return partly(order)


@pytest.fixture
def from_file(tmp_path):
    path = tmp_path / "filed.yaml"
    path.write_text(
        f"flow: filed\nmodules: [{__name__}]\ninput:\n  order: Order\n"
        "nodes:\n  approval:\n    approval:\n      show: ${input.order}\noutput: ${approval.value}\n"
    )
    return cs.load(path)


@pytest.mark.parametrize(
    ("amount", "message"),
    [("-1", "more than 0"), (0, "more than 0"), (decode_exactly(DIGITS), "0.01"), (101, "over the limit")],
)
async def test_the_inputs_rules_hold_at_every_start(from_file, amount, message):
    async with cs.Engine(flows=[whole, from_file]) as engine:
        for flow in (whole, from_file):
            bad = {"order": {"amount": amount}}
            run = await engine.start(flow, {"order": {"amount": 1}})
            task = (await run.settled()).waiting[0].task
            for start in (
                engine.start(flow, bad),
                engine.start_many(flow, {"a": bad}),
                run.fork(task, input=bad),
            ):
                with pytest.raises(cs.Refused, match=rf"input\.order.*{message}"):
                    await start
        assert len(await engine.runs()) == 2


def test_conditions_see_the_input_as_its_validators_leave_it():
    @cs.step(idempotent=True)
    def take(cents: Annotated[int, AfterValidator(lambda units: units * 100)]) -> int:
        return cents

    @cs.flow
    def look(order: Order, cents: Annotated[int, AfterValidator(lambda units: units * 100)]) -> Any:
        return take(cents)

    @cs.flow
    def compare(order: Order) -> bool:
        return order.currency == "EUR"

    given = {"order": {"amount": 1, "currency": "eur"}}
    assert [compare.run(given, id="same") for _ in range(2)] == [True, True]
    with pytest.raises(cs.Refused, match="changes it each time"):
        look.run({**given, "cents": 2})


class Line(BaseModel):
    price: int

    @computed_field
    def gross(self) -> int:
        return self.price * 2


Access = enum.Flag("Access", "READ WRITE")


@pytest.mark.parametrize("value", [Line(price=1), Access.READ | Access.WRITE, b"\xff"])
def test_an_input_may_be_any_value_that_comes_back(value):
    def echo(given: type(value)) -> type(value):
        return given

    assert cs.flow(echo).run({"given": value}) == value


@pytest.mark.parametrize(("kind", "text"), [(datetime, "20270105"), (date, "86400")])
def test_digits_are_not_taken_for_a_timestamp(kind, text):
    def echo(given: kind) -> Any:
        return given

    with pytest.raises(cs.Refused, match=text):
        cs.flow(echo).run({"given": text})


def test_the_parts_of_dates_are_pythons():
    def parts(due: date, at: datetime, wait: timedelta) -> Any:
        return [(due - date(2027, 1, 1)).days, wait.days, due.year, at.month, at.day + 1]

    given = {"due": date(2026, 12, 1), "at": datetime(2027, 3, 9, 23), "wait": timedelta(hours=-1)}
    assert cs.flow(parts).run(given) == parts(**given)


def test_the_input_is_what_the_function_would_get():
    @cs.step(idempotent=True)
    def id_of(order: Order) -> uuid.UUID:
        return order.id

    @cs.flow
    def look(order: Order, user: uuid.UUID, rate: float) -> Any:
        return [order.id, id_of(order), user, cs.format("{}", rate)]

    user = uuid.UUID(int=0xABC)
    given = {"order": {"amount": 1}, "user": str(user).upper(), "rate": 2}
    made, seen, *rest = first = look.run(given, id="same")
    assert (made, rest) == (seen, [str(user), "2.0"])
    assert look.run(given, id="same") == first != look.run(given)
    with pytest.raises(cs.Refused, match="another input"):
        look.run(given | {"order": {"amount": 1, "id": str(user)}}, id="same")


def test_times_and_sets_are_stored_as_they_are_read():
    @cs.flow
    def look(a: time, b: time, users: set[uuid.UUID]) -> Any:
        return [a == b, cs.contains(users, uuid.UUID(int=0xABC)), cs.len(users)]

    user = str(uuid.UUID(int=0xABC))
    assert look.run({"a": "09:00", "b": "09:00:00", "users": [user.upper(), user]}) == [True, True, 1]


async def test_a_run_goes_on_though_a_validator_would_now_refuse_its_input(db):
    offers = {"SPRING"}

    def on_offer(code):
        if code.upper() not in offers:
            raise ValueError("the offer has ended")
        return code.upper()

    def redeem(code: Annotated[str, AfterValidator(on_offer)]) -> Any:
        return [code, cs.wait("go")]

    flow, given = cs.flow(redeem), {"code": "spring"}
    async with cs.Engine(db) as engine:
        first = await engine.start(flow, given)
        offers.clear()
        assert (await engine.start(flow, given, id=first.id)).id == first.id
        await engine.start_many(flow, {first.id: {"code": "SPRING"}})
        for start, why in [
            (engine.start(flow, given, id="new"), "offer has ended"),
            (engine.start_many(flow, {first.id: given, "new": given}), "'new'.*offer has ended"),
            (engine.start(flow, {"code": "autumn"}, id=first.id), "another input"),
        ]:
            with pytest.raises(cs.Refused, match=why):
                await start
        await first.signal("go")
        assert (await first.result(), len(await engine.runs())) == (["SPRING", None], 1)


async def test_a_process_without_the_flow_refuses_what_a_validator_would_check(db, from_file):
    @cs.flow
    def aside(order: Order) -> Any:
        return cs.approval({"note": "fine"}, name="approval").value

    async with cs.Engine(db) as engine, cs.Engine(db, worker=False) as client:
        for flow, edit in [
            (whole, lambda shown: shown | {"amount": "101"}),
            (from_file, lambda shown: shown | {"amount": "101"}),
            (partly, lambda shown: {"sum": "101"}),
            (nested, lambda shown: {"sum": "101"}),
            (drafted, lambda shown: [shown[0] | {"amount": "101"}]),
        ]:
            view = await (await engine.start(flow, {"order": {"amount": 1}})).settled()
            run, task = client.run(view.id), view.waiting[0].task
            shown = (await run.approval(task)).show
            for change in (
                run.approve(task, user="ann", value=edit(shown)),
                run.fork(task, input={"order": {"amount": 101}}),
            ):
                with pytest.raises(cs.Refused, match=r"has validators.*--flow"):
                    await change
            await run.fork(task)
            await run.approve(task, user="ann", value=shown)
        await (run := await engine.start(aside, {"order": {"amount": 1}})).wait()
        await client.run(run.id).approve("approval", user="ann", value={"note": "edited"})
        assert await run.result() == {"note": "edited"}


async def test_a_validator_that_is_added_later_is_known_though_the_hash_stays(db):
    def version(kind):
        def ask(amount: kind) -> Any:
            return cs.approval(amount, name="approval").value

        return cs.flow(ask)

    versions = version(int), version(Annotated[int, AfterValidator(abs)])
    assert versions[0].hash == versions[1].hash
    for flow in versions:
        async with cs.Engine(db) as engine:
            await (run := await engine.start(flow, {"amount": 1})).wait()
    async with cs.Engine(db, worker=False) as client:
        with pytest.raises(cs.Refused, match="has validators"):
            await client.run(run.id).approve("approval", user="ann", value=-1)


async def test_the_rules_hold_on_an_edit(from_file):
    async with cs.Engine(flows=[]) as engine:
        for flow, edit in [
            (whole, lambda shown, amount: shown | {"amount": amount}),
            (from_file, lambda shown, amount: shown | {"amount": amount}),
            (partly, lambda shown, amount: {"sum": amount}),
            (nested, lambda shown, amount: {"sum": amount}),
            (drafted, lambda shown, amount: [*shown, shown[0] | {"amount": amount}]),
        ]:
            run = await engine.start(flow, {"order": {"amount": 1}})
            task = (await run.settled()).waiting[0].task
            shown = (await run.approval(task)).show
            for amount, message in [("101", "over the limit"), ("-1", "more than 0")]:
                with pytest.raises(cs.Refused, match=message):
                    await run.approve(task, user="ann", value=edit(shown, amount))
            await run.approve(task, user="ann", value=edit(shown, decode_exactly("12.50")))
            assert await run.result() == edit(shown, "12.50")


async def test_a_signal_and_a_supplied_output_keep_their_digits():
    @cs.step
    def charge() -> list[Decimal]:
        raise ConnectionError

    @cs.flow
    def collect() -> Any:
        charged = charge()
        return [charged, cs.wait("paid", returns=dict[str, Decimal | None], after=[charged])]

    async with cs.Engine(flows=[collect]) as engine:
        run = await engine.start(collect)
        await run.wait()
        await run.signal("paid", decode_exactly(f'{{"early": {DIGITS}}}'))
        await run.resolve("charge", "output", output=decode_exactly(f"[{DIGITS}, 2]"))
        assert await run.result() == [[DIGITS, "2"], {"early": DIGITS}]


def test_numbers_in_a_file_keep_their_digits(tmp_path):
    path = tmp_path / "pay.yaml"
    head = f"flow: pay\nmodules: [{__name__}]\ninput:\n  fee: Decimal = {DIGITS}\nnodes:\n  paid:\n    call: spell\n"
    path.write_text(head + f"    with: {{amount: {DIGITS}}}\noutput: ['${{paid}}', '${{input.fee}}', 1.10]\n")
    assert cs.load(path).run() == [DIGITS, DIGITS, 1.1]
    path.write_text(head + f"    with: {{amount: '${{shared.fee}}'}}\nshared:\n  fee: {DIGITS}\n")
    with pytest.raises(cs.FlowError, match=r"pay.yaml:10: .*more digits than a float holds.*quotes"):
        cs.load(path)


async def test_a_run_that_stored_a_number_for_its_decimal_is_continued():
    def version(amount):
        return define({"flow": "pay", "input": {"amount": amount}, "nodes": {"a": {"wait": "go"}}}, steps={})

    async with cs.Engine() as engine:
        await engine.start(version("float"), {"amount": 12.5}, id="r")
        assert (await engine.start(version("Decimal"), {"amount": 12.5}, id="r")).id == "r"
        with pytest.raises(cs.Refused, match="another input"):
            await engine.start(version("Decimal"), {"amount": 12.6}, id="r")


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def run_to_its_end(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return asyncio.run(fn(*args, **kwargs))

    return wrapper


async def send(to: str) -> str:
    await asyncio.sleep(0)
    return f"{to} from {cs.context().attempt}"


class Sender:
    @logged
    async def __call__(self, to: "Annotated[str, 'a name']") -> str:
        return await send(to)


def hands_it_on(to: str) -> Any:
    return send(to)


@pytest.mark.parametrize("options", [{}, {"key": lambda to: to}], ids=["alone", "keyed"])
@pytest.mark.parametrize(
    "fn", [logged(send), functools.partial(logged(send)), Sender(), hands_it_on, run_to_its_end(send)]
)
def test_an_async_step_is_awaited_whatever_wraps_it(fn, options):
    step = cs.step(fn, name="send", **options)

    @cs.flow
    def mail() -> str:
        return step("ann")

    assert mail.run() == "ann from 1"


def test_a_wrapped_async_check_is_awaited():
    @cs.step(check=logged(send))
    def post(to: str) -> str:
        return "sent again"

    @cs.flow
    def mail() -> str:
        return post("ann")

    assert mail.run() == "ann from 1"


async def test_a_wrapped_async_step_is_stopped_by_a_cancel():
    began, stopped = asyncio.Event(), asyncio.Event()

    @cs.step(idempotent=True, writes=False)
    @logged
    async def hang() -> None:
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    @cs.flow
    def stuck() -> None:
        return hang()

    async with cs.Engine(flows=[stuck]) as engine:
        run = await engine.start(stuck)
        await began.wait()
        await run.cancel()
        await stopped.wait()
        assert await run.wait() == "CANCELLED"
