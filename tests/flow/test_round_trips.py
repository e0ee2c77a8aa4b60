"""What a step returns reaches the next step equal and of the same class, or its type is refused."""

import abc
import enum
import json
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    Secret,
    SecretBytes,
    SecretStr,
    field_validator,
)
from typing_extensions import TypeAliasType

import callsheet as cs
from callsheet.flow.codec import Codec
from callsheet.flow.contract import Contract
from callsheet.flow.define import define
from callsheet.flow.values import Violation


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CALLSHEET_DB", raising=False)


def passing(kind):
    @cs.step(idempotent=True)
    def echo(value: kind) -> kind:
        return value

    return echo


def handed_on(kind, value):
    step = passing(kind)
    stored = step.dump_output(value)
    Contract(step.spec.returns).admit(json.loads(stored), "output", extra="refuse")
    return step.parse_inputs(b'{"value":%s}' % stored)["value"]


class Rate(enum.Enum):
    LOW = Decimal(9)
    HIGH = Decimal(10)


class Day(enum.Enum):
    FIRST = date(2025, 1, 1)
    PAIR = (1, 2)


@pytest.mark.parametrize(
    ("kind", "value"),
    [(Rate, Rate.LOW), (dict[Rate, int], {Rate.HIGH: 1}), (list[Day], list(Day)), (Literal[Decimal(9)], Decimal(9))],
)
def test_choices_that_json_does_not_hold_come_back(kind, value):
    assert handed_on(kind, value) == value


def test_choices_of_decimals_compute_by_value():
    @cs.flow
    def rates(rate: Rate, other: Literal[Decimal(9), Decimal(10)]) -> Any:
        return [rate.value < other, rate.value + other, rate == Rate.LOW, other == 10]

    assert rates.run({"rate": Rate.LOW, "other": 10}) == [True, "19", True, True]


@pytest.mark.parametrize("key", [int, float, Decimal])
def test_keys_that_are_numbers_are_not_ordered_as_text(key):
    def using(text):
        def tiers(table: dict[key, str]) -> Any:
            return cs.expr(text, t=table)

        return cs.flow(tiers).run({"table": {"9": "a", "10": "b"}})

    with pytest.raises(cs.RunFailed, match=r"write Decimal\(x\)"):
        using("max(t)")
    assert using("t[max(t, key=lambda k: Decimal(k))]") == "b"


@dataclass
class Accept:
    reason: str


@dataclass
class Decline:
    reason: str


class Paid(BaseModel):
    model_config = ConfigDict(extra="forbid")
    day: date


class Owed(Paid):
    pass


class Noted(BaseModel):
    model_config = ConfigDict(extra="allow")
    day: date


class Dog(BaseModel):
    name: str


class Cat(BaseModel):
    name: str
    lives: int = 9


class Both(BaseModel):
    parts: "list[Both | Either]"


class Either(BaseModel):
    parts: "list[Both | Either]"


Both.model_rebuild()


class Case(BaseModel):
    verdict: Accept | Decline | None = Field(serialization_alias="ruling")


@dataclass
class Counted:
    seen: int = field(init=False, default=0)


class Risk(enum.StrEnum):
    LOW = "low"


class Loose(BaseModel):
    notes: dict


Verdict = TypeAliasType("Verdict", Accept | Decline)
DAY = date(2027, 1, 2)
counted = Counted()
counted.seen = 3


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Accept | Decline, Decline("fraud")),
        (list[Accept | Decline | str | None], [Decline("a"), Accept("b"), "c", None]),
        (Case, Case(verdict=Decline("fraud"))),
        (list[Paid | Owed | Noted], [Owed(day=DAY), Paid(day=DAY), Noted(day=DAY), Noted(day=DAY, by="ann")]),
        (list[Cat | Dog], [Dog(name="a"), Cat(name="b")]),
        (list[Dog | dict[str, Any]], [Dog(name="a"), {"name": "a", "age": 3}]),
        (Both | Either, Either(parts=[Either(parts=[]), Both(parts=[Either(parts=[])])])),
        (list[bytes], [b"text", b"\xff\x00", b"data:application/octet-stream;base64,AA=="]),
        (list[date | datetime | int], [datetime(2027, 1, 2), DAY, 3]),
        (list[Decimal | float | int], [Decimal("1.50"), 1.5, 1]),
        (dict[date, tuple[frozenset[int], Risk]], {DAY: (frozenset({1}), Risk.LOW)}),
        (dict[Literal[1, 2], str], {2: "b"}),
        (list[Dog | dict[str, str]], [Dog(name="a"), {"name": "a"}]),
        (list[Verdict | Paid | Owed], [Decline("a"), Owed(day=DAY)]),
        (Counted, counted),
    ],
    ids=lambda each: "",
)
def test_it_comes_back_as_it_was(kind, value):
    assert repr(handed_on(kind, value)) == repr(value)


def test_the_types_of_model_libraries_come_back():
    from openai.types.chat import ChatCompletionMessage
    from pydantic_ai.messages import ModelMessage, ModelRequest

    history = [ModelRequest.user_text_prompt("Pay?")]
    assert handed_on(list[ModelMessage], history) == history
    reply = ChatCompletionMessage(role="assistant", content="No.")  # whose schema is built only on first use
    assert handed_on(ChatCompletionMessage, reply) == reply


def test_only_classes_with_the_same_keys_are_stored_with_their_names():
    assert passing(Accept | Decline).dump_output(Decline("x")) == b'{"$class":"Decline","reason":"x"}'
    assert passing(Cat | Dog).dump_output(Dog(name="x")) == b'{"name":"x"}'


def test_an_object_that_could_be_either_class_is_not_guessed():
    step = passing(Accept | Decline)
    with pytest.raises(Violation, match=r'"\$class": "Accept" or "Decline"'):
        step.dump_output({"reason": "x"})
    with pytest.raises(Violation, match=r"\$class"):
        step.parse_inputs(b'{"value": {"reason": "x"}}')


def test_a_class_survives_the_input_a_step_an_adapted_agent_and_the_result():
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def decline(_, info):
        return ModelResponse([ToolCallPart(info.output_tools[1].name, {"reason": "fraud"})])

    judge = cs.adapt(Agent(FunctionModel(decline), output_type=[Accept, Decline], name="judge"), idempotent=True)
    echo = passing(Accept | Decline)

    @cs.flow
    def relay(first: Accept | Decline) -> list[Accept | Decline]:
        return [echo(first), echo(judge("Pay?"))]

    assert relay.run({"first": Decline("late")}) == [Decline("late"), Decline("fraud")]
    with pytest.raises(cs.Refused, match=r"\$class"):
        relay.run({"first": {"reason": "late"}})


def test_in_a_file_a_step_that_does_not_store_its_class_cannot_feed_the_union():
    steps = {"refuse": cs.step(passing(Decline).fn, name="refuse"), "echo": passing(Accept | Decline)}
    nodes = {
        "a": {"call": "refuse", "with": {"value": {"reason": "x"}}},
        "b": {"call": "echo", "with": {"value": "${a}"}},
    }
    with pytest.raises(cs.FlowError, match="whole union"):
        define({"flow": "relay", "nodes": nodes}, steps=steps)


class Login(BaseModel):
    password: SecretStr


class Shape(BaseModel, abc.ABC):
    @abc.abstractmethod
    def area(self): ...


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (str | Decimal, "str and Decimal.*Use one of them"),
        (datetime | str, "datetime and str"),
        (Risk | str, "Risk and str"),
        (list[int] | tuple[int, ...], "list and tuple"),
        (list[Accept] | list[Decline], "Accept and Decline"),
        (dict[str, str] | dict[str, Decimal], "str and Decimal"),
        (dict[tuple[int, int], str], "key cannot be tuple.*list of pairs"),
        (dict[int | str, str], "both int and str"),
        (dict[str | None, str], "cannot be None"),
        (list[Login], "secret.*deps"),
        (SecretBytes, "secret"),
        (Secret[int], "secret"),
        (Annotated[SecretStr, PlainSerializer(lambda secret: secret.get_secret_value())], "secret"),
        (Shape, "abstract.*union"),
    ],
    ids=lambda each: "",
)
def test_a_type_that_cannot_come_back_is_refused_by_the_checker(kind, message):
    @cs.step(idempotent=True)
    def give() -> kind: ...

    with pytest.raises(cs.Refused, match=message):

        @cs.flow
        def relay() -> Any:
            return give()


def test_a_secret_that_is_excluded_is_left_out():
    class Session(BaseModel):
        user: str
        login: Login | None = Field(None, exclude=True)

    step = passing(Session)
    assert step.spec and step.dump_output(Session(user="a", login=Login(password="word"))) == b'{"user":"a"}'


def test_a_secret_is_refused_as_input_of_any_type():
    @cs.flow
    def relay(password: str) -> str:
        return password

    with pytest.raises(cs.Refused, match=r"input\.password is a secret"):
        relay.run({"password": SecretStr("word")})
    assert relay.run({"password": "*" * 10}) == "*" * 10


class Puppy(Dog):
    pass


class Grown(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_whole_units(cls, cents):
        return cents * 100


class Card(BaseModel):
    number: Annotated[str, PlainSerializer(lambda number: "**" + number[-2:], when_used="json")]


class Tenanted(BaseModel):
    _tenant: str = "default"

    def of(self, tenant):
        self._tenant = tenant
        return self


def test_an_input_that_a_serializer_would_change_is_refused():
    def take(card: Card) -> Any:
        return card

    with pytest.raises(cs.Refused, match="a serializer changes it"):
        cs.flow(take).run({"card": Card(number="4111")})


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (list[Card], [Card(number="4111")], r"output\[0\]\.number .* a serializer changes it"),
        (Annotated[Decimal, PlainSerializer(lambda rate: f"{rate:.2f}")], Decimal("0.0049"), "a serializer"),
        (Tenanted, Tenanted().of("acme"), r"output\._tenant is private"),
        (Any, {"login": Login(password="word")}, r"output\.login\.password is a secret"),
        (dict[str, Any], {"token": SecretStr("word")}, r"output\.token is a secret"),
        (dict, {1: "a"}, r"the key 1 would come back as text.*dict\[int, Any\]"),
        (Loose, Loose(notes={1: "a"}), r"^output: the key 1 would come back as text"),
        (Any, {1: "a", "1": "b"}, "keys that are the same as text"),
        (list[Dog], [Puppy(name="a")], r"output\[0\] is a Puppy.*Dog \| Puppy"),
        (Grown, Grown(cents=1), "changes it each time"),
        (Annotated[int, AfterValidator(lambda n: n + 1)], 1, "changes it each time"),
    ],
    ids=lambda each: "",
)
def test_a_loss_that_only_the_value_shows_is_refused(kind, value, message):
    with pytest.raises(Violation, match=message):
        passing(kind).dump_output(value)


class Review(BaseModel):
    verdicts: list[Accept | Decline] = [Decline("by default")]


def test_a_default_keeps_its_class():
    fallback, echo = Decline("x"), passing(tuple[Accept | Decline, Review])

    @cs.flow
    def defaults(review: Review, verdict: Accept | Decline = fallback) -> tuple[Accept | Decline, Review]:
        return echo((verdict, review))

    assert defaults.run({"review": {}}) == (fallback, Review())


@cs.step(writes=False)
def accepted(verdict: Accept) -> str:
    return verdict.reason


@cs.flow
def accepted_inside(verdict: Accept) -> str:
    return verdict.reason


@pytest.mark.parametrize("taker", [accepted, accepted_inside])
def test_a_look_alike_is_not_taken_for_its_twin(taker):
    @cs.flow
    def ship(verdict: Accept | Decline) -> str:
        return taker(verdict)

    assert ship.run({"verdict": Accept("fine")}) == "fine"
    with pytest.raises(cs.RunFailed, match="is of class Decline, but Accept is needed"):
        ship.run({"verdict": Decline("fraud")})


def test_a_plain_mapping_gets_no_class_name():
    @cs.flow
    def hand_on(verdict: Accept | Decline) -> Any:
        return passing(dict[str, str])(verdict)

    assert hand_on.run({"verdict": Decline("fraud")}) == {"reason": "fraud"}


class Booking(BaseModel):
    at: datetime
    code: str
    total: Decimal


@pytest.mark.parametrize("text", ["86400", "-86400.0"])
@pytest.mark.parametrize("hint", [date, datetime | None])
def test_digits_from_a_step_are_not_read_as_unix_seconds(hint, text):
    @cs.step(idempotent=True)
    def extract() -> Any:
        return text

    @cs.flow
    def hand_on() -> Any:
        return passing(hint)(extract())

    with pytest.raises(cs.RunFailed, match="digits alone are not a date"):
        hand_on.run()
    with pytest.raises(Violation, match="should be a valid date"):
        Codec(hint, "result").dump(text)


def test_digits_beside_a_date_or_for_a_type_that_reads_them_pass():
    booking = Booking(at=datetime(2027, 1, 5), code="20270105", total=Decimal(86400))
    assert Codec(Booking, "x").parse(booking.model_dump_json().encode()) == booking
    compact = Annotated[date, BeforeValidator(date.fromisoformat)]
    assert Codec(compact, "x").parse(b'"20270105"') == date(2027, 1, 5)
