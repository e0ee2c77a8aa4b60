"""A traced flow does what its function does as plain Python, or is refused at the line that would differ."""

import contextlib
import cProfile
import dataclasses
import datetime as dt
import email.utils
import enum
import inspect
import itertools
import json
import logging
import os
import random
import secrets
import sys
import sysconfig
import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, ValidationError

import callsheet as cs
from callsheet.adapters.watches import watch_frameworks
from callsheet.flow.template import Template


class Risk(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Level(enum.Enum):
    NONE = 0
    SOME = 1


class Unset(enum.Enum):
    UNSET = 0


class Line(BaseModel):
    n: int


class Order(BaseModel):
    risk: Risk = Risk.HIGH
    level: Level = Level.NONE
    n: int = 3
    name: str = "ann"
    ns: list[int] = [1, 2]
    tags: set[str] = {"a"}
    line: Line = Line(n=1)
    extra: Any = None
    amount: Decimal = Decimal("12000.00")
    due: dt.date = dt.date(2027, 3, 1)
    opens: dt.time = dt.time(10)


class Price(BaseModel):
    amounts: list[Decimal]


class Accept(BaseModel):
    reason: str


class Decline(BaseModel):
    reason: str


class Caseless(BaseModel):
    text: str

    def __eq__(self, other):
        return self.text.lower() == other.text.lower()


class Stamped(BaseModel):
    at: dt.datetime = Field(default_factory=dt.datetime.now)


class Labelled(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@dataclasses.dataclass
class Dated:
    on: dt.date = dataclasses.field(default_factory=dt.date.today)


class Holder:
    def __init__(self, value):
        self.kept = value

    @property
    def value(self):
        return self.kept


@cs.step(writes=False)
def echo(value: Any) -> Any:
    return value


@cs.step(writes=False)
def same(order: Order) -> Order:
    return order


@cs.step(writes=False)
def decline(reason: str) -> Decline:
    return Decline(reason=reason)


@cs.step(writes=False)
def judge(verdicts: list[Accept | Decline]) -> Accept | Decline:
    assert [type(each) for each in verdicts] == [Accept, Decline, Decline, Decline]
    return verdicts[-1]


def trace(use):
    @cs.flow
    def flow(order: Order):
        return use(order)

    return flow


def test_a_pool_is_refused_also_once_adapters_watch_it():
    watch_frameworks()
    assert_refused(lambda o: ThreadPoolExecutor().submit(echo, 1), "cs.map")


def assert_refused(use, fix):
    """The line is the one marked `# here`, else the function's first."""
    lines, first = inspect.getsourcelines(use)
    line = first + next((at for at, text in enumerate(lines) if "# here" in text), 0)
    hooks = sys.gettrace(), sys.getprofile()
    with pytest.raises(cs.FlowError, match=fix) as caught:
        trace(use)
    assert [(fault.file, fault.line) for fault in caught.value.faults] == [(__file__, line)]
    assert (sys.gettrace(), sys.getprofile()) == hooks


def high():
    return Risk.HIGH


def sequence_pattern(order):
    match order.ns:
        case [first, _]:  # here
            return first


def mapping_pattern(order):
    match order.extra, 1:
        case {"a": found}, 1:  # here
            return found


def class_pattern(order):
    match order.line:
        case Line(n=1):  # here
            return 1


def value_pattern(order):
    match order.risk:
        case Risk.HIGH:  # here
            return 1


@pytest.mark.parametrize(
    ("use", "fix"),
    [
        (lambda o: o.risk is Risk.HIGH, "`==`"),
        (lambda o: Risk.HIGH is not same(o).risk, "`==`"),
        (lambda o: o.risk is high(), "`==`"),
        (lambda o: o.risk is Risk("high"), "`==`"),
        (lambda o: o.risk is Risk["HIGH"], "`==`"),
        (lambda o: o.risk is (Risk.LOW if high() is None else Risk.HIGH), "`==`"),
        (lambda o: cs.or_(None, o.risk) is Risk.HIGH, "`==`"),
        (lambda o: o.extra is Risk.HIGH, "`==`"),
        (lambda o: o.risk is same(o).risk, "`==`"),
        (lambda o: (o.n > 1) is True, "`==`"),
        (lambda o: {"a": o.extra}.get("a") is None, "cs.is_none"),
        (lambda o: [o.extra].pop() is None, "variable first"),
        (lambda o: (lambda **given: given.pop("a", None) is None)(a=o.extra), "cs.is_none"),
        (lambda o: next(iter([o.extra])) is None, "cs.is_none"),
        (lambda o: defaultdict(int, a=o.extra)["a"] is None, "cs.is_none"),
        (lambda o: Holder(o.extra).value is None, "cs.is_none"),
        (lambda o: Holder(o.extra).kept is None, "cs.is_none"),
        (lambda o: cs.map([o], lambda each: each.risk is Risk.HIGH), "`==`"),
        (lambda o: same.options(review_if=lambda result: result.risk is Risk.HIGH)(o), "`==`"),
        (lambda o: same.options(when=o.risk is Risk.HIGH)(o), "`==`"),
        (lambda o: cs.loop(same, start=o, max=2, until=lambda last: last.risk is Risk.LOW), "`==`"),
        (lambda o: type(o.extra) is str, r"type\(\).*step"),
        (lambda o: type(same(o)).__name__, r"type\(\)"),
        (lambda o: hasattr(o, "missing"), r"hasattr\(\)"),
        (lambda o: o.risk.name, "not its name"),
        (lambda o: Decimal(o.ns[0]), r"Decimal\(x\)"),
        (lambda o: timedelta(days=o.ns[0]), r"value \* timedelta"),
        (lambda o: float(o.ns[0]), r"float\(x\)"),
        (lambda o: o.ns[0] in [Decimal(1)], "cs.contains"),
        (lambda o: getattr(o.extra, "missing", 1), r"getattr\(\)"),
        (lambda o: callable(o.extra), r"callable\(\)"),
        (lambda o: id(o), r"id\(\)"),
        (sequence_pattern, "`match`"),
        (mapping_pattern, "`match`"),
        (class_pattern, "`match`"),
        (value_pattern, "cs.branch"),
        (lambda o: o.risk == "high", "member of the enum"),
        (lambda o: o.level != 0, "member of the enum"),
        (lambda o: cs.contains(("low", "high"), o.risk), "member of the enum"),
        (lambda o: [o.risk] + o.ns[:0] == ["high"], "member of the enum"),  # noqa: RUF005
        (lambda o: o.risk > Risk.LOW, "no `>`"),
        (lambda o: o.level + 1, r"no `\+`"),
        (lambda o: cs.or_(o.level, Level.SOME), "is true in Python"),
        (lambda o: o.ns == (1, 2), "list with tuple"),
        (lambda o: o.line == {"n": 1}, "Line with dict"),
        (lambda o: judge([]) == Decline(reason="late"), "Compare their fields"),
        (lambda o: judge([cs.if_else(o.n > 1, Accept(reason=""), decline(""))]), "the whole union"),
        (lambda o: judge([decline.options(fallback=lambda: Accept(reason=""))("")]), "the whole union"),
        (lambda o: cs.loop(lambda last: judge([last]), start=Accept(reason=""), max=2), "the whole union"),
        (lambda o: o.tags <= {"b"}, "set as a list"),
        (lambda o: delattr(o, "n"), "changed"),
        (lambda o: len(repr(o.n)), "cs.format"),
        (lambda o: f"{o.name!r}".upper(), "cs.format"),
        (lambda o: json.dumps([o.n]), "isinstance"),
        (lambda o: Risk(o.name), "cs.contains"),
        (lambda o: o.amount > 99.99, r'Decimal\("0.10"\)'),
        (lambda o: (o.amount + 1) * 0.1, "a Decimal and a float"),
        (lambda o: o.amount > Decimal("NaN"), "finite"),
        (lambda o: o.due - dt.timedelta(days=1) == "2027-02-28", "date with str"),
        (lambda o: o.due == dt.datetime(2027, 3, 1), "date with datetime"),
        (lambda o: o.due[:4], "text that stores this date"),
        (lambda o: o.opens > dt.time(9), "as text"),
        (lambda o: dt.datetime(2027, 3, 1, tzinfo=ZoneInfo("Europe/Paris")) + (o.due - o.due), "Europe/Paris"),
        (lambda o: cs.set(Caseless(text="A")) == Caseless(text="a"), "Caseless.__eq__"),
    ],
)
def test_a_question_that_the_stand_in_would_answer_is_refused(use, fix):
    assert_refused(use, fix)


def caught(order):
    try:
        return echo(1)  # here
    except Exception:
        return echo(2)


def cleaned_up(order):
    try:
        return [echo(n) for n in (1, 2)]  # here
    finally:
        echo(3)


def guarded_value(order):
    try:
        return 1 / order.n  # here
    except ZeroDivisionError:
        return 0


def helper(order):
    return echo(order)


def around_a_helper(order):
    try:
        return helper(order)  # here
    except cs.Permanent:
        return None


def retried_for_ever(order):
    while True:
        try:
            return echo(order)  # here
        except Exception:
            continue


def inside_a_map(order):
    def each(n):
        try:
            return echo(n)  # here
        except KeyError:
            return None

    return cs.map(order.ns, each)


def suppressed(order):
    with contextlib.suppress(Exception):
        return echo(order)  # here


def locked(order):
    with threading.Lock():
        return cs.sleep(1)  # here


@contextlib.contextmanager
def transaction():
    yield


def decorated(order):
    return transaction()(echo)(order)  # here


def swallowed_test(order):
    n = order.n
    try:
        return 1 if n else 2  # here
    except Exception:
        return 3


def swallowed_identity(order):
    extra = order.extra
    with contextlib.suppress(Exception):
        return extra is None  # here


def swallowed_type_error(order):
    name = order.name
    try:
        return ",".join([name])  # here
    except TypeError:
        return ""


def swallowed_validation(order):
    n = order.n
    try:
        return Line(n=n)  # here
    except ValidationError:
        return None


@pytest.mark.parametrize(
    ("use", "fix"),
    [
        (caught, "`try`.*fallback="),
        (cleaned_up, "`finally`"),
        (guarded_value, "cs.if_else"),
        (around_a_helper, "`try`"),
        (retried_for_ever, "retry="),
        (inside_a_map, "`try`"),
        (suppressed, "`with`.*optional"),
        (locked, "`with`.*step"),
        (decorated, "inside contextlib.*`with`"),
        (swallowed_test, "cs.branch"),
        (swallowed_identity, "cs.is_none"),
        (swallowed_type_error, "cs.format"),
        (swallowed_validation, "model_construct"),
    ],
)
def test_a_handler_that_no_run_would_reach_is_refused(use, fix):
    assert_refused(use, fix)


def through_a_helper(order):
    def stamp():
        return dt.datetime.now(dt.UTC).year  # here

    return echo(stamp())


SHARED_RANDOM = random.Random(1)


@pytest.mark.parametrize(
    ("use", "fix"),
    [
        (lambda o: echo(str(uuid.uuid4())), r"uuid4\(\) draws a random value.*in a step"),
        (lambda o: uuid.uuid1().hex, "uuid1"),
        (lambda o: dt.datetime.now(), r"datetime.now\(\) reads the clock"),
        (lambda o: dt.date.today() - dt.timedelta(days=1), "today"),
        (lambda o: time.time(), "clock"),
        (lambda o: time.strftime("%Y"), "clock"),
        (lambda o: random.random(), "random"),
        (lambda o: random.choice("ab"), "random"),
        (lambda o: random.Random().randint(1, 6), "random"),
        (lambda o: SHARED_RANDOM.random(), "random"),
        (lambda o: secrets.token_hex(), "token_hex"),
        (lambda o: os.urandom(4).hex(), "random"),
        (lambda o: cs.map(o.ns, lambda n: uuid.uuid4()), "random"),
        (lambda o: Stamped(), "Stamped.at"),
        (lambda o: Stamped.model_validate({}), "Stamped.at"),
        (lambda o: Stamped.model_construct(), "clock"),
        (lambda o: Labelled(), "random"),
        (through_a_helper, "clock"),
        (lambda o: time.sleep(60), "cs.sleep"),
        (lambda o: ThreadPoolExecutor().submit(echo, 1), "cs.map"),
        (lambda o: threading.Thread(target=echo, args=[1]).start(), "thread"),
        (lambda o: Dated(), r"Dated\(\) reads the clock"),
        (lambda o: email.utils.make_msgid(domain="shop.example"), "make_msgid"),
        (lambda o: random.shuffle([1, 2, 3]), "random"),
    ],
)
def test_what_each_run_must_do_for_itself_is_refused(use, fix):
    assert_refused(use, fix)


def appended_in_a_branch(order):
    notes = []
    cs.branch((order.n > 5, lambda: notes.append("large")))  # here
    return notes


def counted_in_a_map(order):
    total = 0

    def add(n):
        nonlocal total
        total += 1

    cs.map(order.ns, add)  # here
    return total


def set_in_a_fallback(order):
    state = Holder("ok")
    echo.options(fallback=lambda: setattr(state, "kept", "failed"))(1)  # here
    return state.kept


NUMBERS = itertools.count()


def numbered_by_a_generator(order):
    numbers = (n for n in range(9))
    return cs.map(order.ns, lambda n: next(numbers))  # here


def extended_under_another_name(order):
    ns = order.ns
    ns += [3]  # here
    return order.ns


def extended_by_a_helper(order):
    def add(found):
        found += order.ns  # here

    found = []
    add(found)
    return found


def closed_over_by_a_step(order):
    @cs.step
    def is_missing() -> bool:
        return order is None

    return is_missing()  # here


@pytest.mark.parametrize(
    ("use", "fix"),
    [
        (appended_in_a_branch, "changes an object .list.*Return the value"),
        (counted_in_a_map, "changes a variable"),
        (set_in_a_fallback, "Holder"),
        (lambda o: cs.map(o.ns, lambda n: next(NUMBERS)), "cs.index"),
        (numbered_by_a_generator, "cs.index"),
        (extended_under_another_name, "in place"),
        (extended_by_a_helper, "in place"),
        (closed_over_by_a_step, "as an argument"),
    ],
)
def test_a_change_that_a_run_would_not_make_is_refused(use, fix):
    assert_refused(use, fix)


def test_an_iterator_from_outside_is_refused():
    def numbered() -> int:
        return next(NUMBERS)

    def from_its_own() -> int:
        return next(itertools.count(7))

    with pytest.raises(cs.FlowError, match=r"advances an iterator \(count\).*in a step") as caught:
        cs.flow(numbered)
    assert caught.value.faults[0].line == numbered.__code__.co_firstlineno
    assert cs.flow(from_its_own).spec["output"] == 7


def handlers_around_ordinary_code(order):
    try:
        limit = {}["limit"]
    except KeyError:
        limit = order.n + 1
    with contextlib.suppress(ValueError):
        limit = int("x")
    try:
        step = 2
    finally:
        limit = limit * step
    return [limit, *(order.n + n for n in (1, 2)), [order.n * n for n in (1, 2)]]


def ordinary_tests(order, mode=None, unset=Unset.UNSET):
    settings = {"n": order.n, "note": None}
    match order.n, mode:
        case n, None:
            return [n, settings.get("note") is None, high() is Risk.HIGH, type(mode) is str, order.risk is unset]


def changed_after_use(order):
    ns = [1]
    first = order.ns + ns
    ns.append(2)
    return [first, order.ns + ns]


def accumulated(order):
    found, total = [], order.n
    for _ in range(2):
        found += order.ns
        total += 1
    return [found, total, order.n]


def logged(order):
    logger = logging.Logger("flows")
    logger.addHandler(logging.NullHandler())
    logger.warning("traced")
    return order.n


@pytest.mark.parametrize(
    "use",
    [
        handlers_around_ordinary_code,
        ordinary_tests,
        changed_after_use,
        accumulated,
        logged,
        lambda o: [o.risk == Risk.HIGH, o.risk.value == "high", o.level.value + 1, o.line == Line(n=1)],
        lambda o: [getattr(o, "n"), getattr(o, "name", None)],  # noqa: B009
        lambda o: [(-2) ** o.n, -o.n // 2, -o.n % 2, round(o.n / 2), round(o.n * 5, -1)],
        lambda o: [random.Random(7).randint(1, 99), uuid.uuid5(uuid.NAMESPACE_DNS, "a").hex],
        lambda o: dt.datetime.strptime("2027-03", "%Y-%m").strftime("%m"),
        lambda o: Stamped(at=dt.datetime(2027, 1, 1)).at.year,
    ],
)
def test_ordinary_python_gives_what_it_always_gives(use):
    output = Template(trace(use).spec["output"]).evaluate({"input": {"order": Order().model_dump(mode="json")}}.get)
    assert output == use(Order())


def test_decimals_and_dates_compute_by_value_wherever_they_were_written(sqlite_url):
    @cs.flow
    def fee():
        return Decimal("9.50")

    @cs.flow
    def flow(order: Order) -> tuple[list[bool], list[Decimal], dt.date, dt.timedelta]:
        tests = [
            order.amount > 500,
            Decimal(5000) < order.amount,
            order.amount == Decimal(12000),
            cs.shared("limit", Decimal(5000)) < order.amount,
            cs.set(Price(amounts=[Decimal(900)])).amounts[0] < order.amount,
            dt.date(2027, 2, 28) < order.due,
            cs.contains([Decimal("1.2E+4")], order.amount),
        ]
        amounts = [
            order.amount + Decimal("0.10"),
            fee() + 20,
            cs.map([Decimal(100)], lambda each: each + 20)[0],
            cs.loop(lambda total: total + total, start=Decimal(1), max=3, on_max="continue"),
            cs.branch((order.n > 5, lambda: Decimal(1)), otherwise=lambda: Decimal(2)) * 2,
            cs.block(lambda: Decimal(3)) * 2,
            cs.expr("max(a, b)", a=Decimal(9), b=Decimal(10)),
        ]
        cs.sleep(dt.timedelta(0))
        return tests, amounts, order.due - dt.timedelta(days=1), dt.date(2027, 3, 3) - order.due

    amounts = [Decimal("12000.10"), Decimal("29.50"), 120, 8, 4, 6, 10]
    expected = [True] * 7, amounts, dt.date(2027, 2, 28), dt.timedelta(days=2)
    assert flow.run({"order": Order().model_dump(mode="json")}, db=sqlite_url) == expected


def test_a_value_keeps_its_class_on_entering_a_union(sqlite_url):
    @cs.flow
    def flow(why: str) -> list[Accept | Decline]:
        verdicts = [Accept(reason="a"), Decline(reason="b"), Decline.model_construct(reason=why), decline(why)]
        return [*verdicts, judge(verdicts)]

    expected = [Accept(reason="a"), Decline(reason="b"), *[Decline(reason="late")] * 3]
    assert flow.run({"why": "late"}, db=sqlite_url) == expected


def test_an_output_that_cannot_be_stored_is_refused_at_its_return():
    def flow():
        echo(1)
        return object()

    with pytest.raises(cs.FlowError, match=f":{flow.__code__.co_firstlineno + 2}: A flow cannot store"):
        cs.flow(flow)


def test_a_try_around_the_definition_is_not_the_flows():
    with contextlib.suppress(KeyError):
        assert list(trace(echo).spec["nodes"]) == ["echo"]


def test_a_tools_condition_is_held_to_the_same_rules():
    @cs.agent(tools=[cs.tool(same, approval=lambda args: args.order.risk == "high")])
    def decide(order: Order) -> str:
        """Decide."""

    with pytest.raises(cs.FlowError, match="member of the enum"):
        trace(decide)


def test_an_installed_applications_helpers_are_watched_too():
    def module(name, source, **names):
        names |= {"__name__": f"shop.{name}"}
        exec(compile(source, os.path.join(sysconfig.get_path("purelib"), "shop", f"{name}.py"), "exec"), names)
        return names

    rules = module("rules", "def is_high(risk):\n    return risk is Risk.HIGH", Risk=Risk)
    flows = module("flows", "def pay(risk: Risk):\n    return is_high(risk)", **rules)
    with pytest.raises(cs.FlowError, match=r"rules\.py:2: .*`is`"):
        cs.flow(flows["pay"])


def test_a_module_may_do_as_it_likes_while_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "started_at.py").write_text("import time\nSTARTED = time.time()")
    monkeypatch.syspath_prepend(tmp_path)

    def use(order):
        started_at = __import__("started_at")
        del sys.modules["started_at"]
        return [started_at.STARTED, order.risk is Risk.HIGH]  # here

    def use_clock(order):
        started_at = __import__("started_at")
        del sys.modules["started_at"]
        return time.time() - started_at.STARTED  # here

    assert_refused(use, "`is`")
    assert_refused(use_clock, "clock")


def test_a_profiler_goes_on_after_a_flow_is_traced():
    with cProfile.Profile() as profile:
        trace(echo)
        high()
    assert high.__code__ in [entry.code for entry in profile.getstats()]


def test_a_thread_is_refused_once_an_adapter_watches_threads_too():
    import callsheet.adapters.thread_watch  # noqa: F401

    assert_refused(lambda o: threading.Thread(target=echo, args=[1]).start(), "thread")
