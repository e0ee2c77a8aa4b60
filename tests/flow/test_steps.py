from __future__ import annotations

import dataclasses
import datetime
import json
import math
import sqlite3
import subprocess
import sys
from typing import Any

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, computed_field, field_serializer, field_validator

import callsheet as cs
from callsheet.flow.assignable import mismatch
from callsheet.flow.values import Violation


class Score(BaseModel):
    name: str
    points: int = Field(0, ge=0)
    weight: float | None = None

    @field_validator("name")
    @classmethod
    def not_blank(cls, name):
        if not name:
            raise ValueError("is blank")
        return name


class SecretScore(Score):
    secret: str


@dataclasses.dataclass
class Point:
    x: int


def passing(annotation):
    def echo(value): ...

    echo.__annotations__ = {"value": annotation, "return": annotation}
    return cs.step(echo)


def test_a_bare_step_is_unsafe_and_calls_its_function():
    @cs.step
    def double(n: int) -> int:
        """Twice n."""
        return 2 * n

    assert (double(2), double.fn(3), double.options(retry=1)(4)) == (4, 6, 8)
    assert (double.name, double.description, double.is_async) == ("double", "Twice n.", False)
    assert (double.spec.idempotent, double.spec.timeout) == (False, 600)


async def test_options_reach_the_spec():
    @cs.step(idempotent=True, timeout="2s", name="look", check=lambda q: None, key=lambda q: q)
    async def search(q: str) -> str:
        return q

    assert await search("a") == "a"
    spec = search.spec
    assert (spec.name, spec.timeout) == ("look", 2)
    assert search.is_async and spec.idempotent and spec.has_check and spec.has_key


def unannotated(a) -> int: ...
def no_return(a: int): ...
def starred(*a: int) -> int: ...
def double_starred(**a: int) -> int: ...
def positional(a: int, /) -> int: ...
def sound(a: int) -> int: ...
def generator(a: int) -> Any:
    yield a


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (unannotated, {}, "no annotation on 'a'"),
        (no_return, {}, "no return annotation"),
        (starred, {}, r"takes \*a"),
        (double_starred, {}, r"takes \*\*a"),
        (positional, {}, "positional-only"),
        (generator, {}, "generator"),
        ("sound", {}, "takes a function"),
        (cs.step(sound), {}, "already a step"),
        (sound, {"idempotant": True}, "Did you mean 'idempotent'"),
        (sound, {"idempotent": "no"}, "True or False"),
        (sound, {"timeout": "soon"}, "bad timeout"),
        (sound, {"timeout": 0}, "timeout"),
        (sound, {"name": ""}, "needs a name"),
        (sound, {"check": lambda b: None}, "check must be a function"),
        (sound, {"key": "a"}, "key must be a function"),
    ],
)
def test_a_bad_definition_is_refused_at_once(fn, options, message):
    with pytest.raises(cs.Refused, match=message):
        cs.step(fn, **options)


def test_types_that_cannot_be_used_are_named():
    @cs.step
    def query(db: sqlite3.Connection) -> int: ...

    @cs.step
    def lost(a: Missing) -> int: ...  # noqa: F821

    with pytest.raises(cs.Refused, match=r"'query', parameter 'db'.*deps"):
        _ = query.spec
    with pytest.raises(cs.Refused, match=r"'lost'.*Missing"):
        _ = lost.spec


def test_string_annotations_may_name_local_models():
    class Local(BaseModel):
        n: int

    def make():
        @cs.step
        def take(schema: Local, limit: int = Field(5, ge=1), tags: tuple[str, ...] = ("a",)) -> Local: ...

        return take

    assert make().parse_inputs(b'{"schema": {"n": 1}}') == {"schema": Local(n=1), "limit": 5, "tags": ("a",)}
    assert make().spec.params["required"] == ["schema"]


@pytest.mark.parametrize(
    ("annotation", "given"), [(int, "1"), (int, True), (int, 1.5), (bool, 1), (bool, "no"), (float, "1"), (str, 1)]
)
def test_nothing_is_coerced_in_either_direction(annotation, given):
    step = passing(list[annotation])
    with pytest.raises(Violation, match=r"^value\[0\]"):
        step.parse_inputs(json.dumps({"value": [given]}).encode())
    with pytest.raises(Violation, match=r"^output\[0\]"):
        step.dump_output([given])


def test_a_change_of_form_alone_is_allowed():
    assert passing(int).parse_inputs(b'{"value": 2.0}') == {"value": 2}
    assert passing(datetime.date).parse_inputs(b'{"value": "2027-01-02"}') == {"value": datetime.date(2027, 1, 2)}
    assert passing(list[int]).dump_output((1, 2)) == b"[1,2]"
    assert passing(dict[int, int]).parse_inputs(b'{"value": {"1": 2}}') == {"value": {1: 2}}


def test_an_undeclared_or_missing_input_is_named():
    with pytest.raises(Violation, match="other"):
        passing(int).parse_inputs(b'{"value": 1, "other": 2}')
    with pytest.raises(Violation, match="value: Field required"):
        passing(int).parse_inputs(b"{}")


@pytest.mark.parametrize("result", [{"name": "a", "secret": "s"}, SecretScore(name="a", secret="s")])
def test_only_declared_fields_are_kept(result):
    kept = {"name": "a", "points": 0, "weight": None}
    assert json.loads(passing(Score).dump_output(result)) == kept
    assert json.loads(passing(list[Score | int]).dump_output([result])) == [kept]


def test_a_dict_assigned_in_place_of_a_model_is_trimmed():
    class Game(BaseModel):
        best: Score

    game = Game.model_construct(best={"name": "a", "secret": "s"})
    assert passing(Game).dump_output(game) == b'{"best":{"name":"a","points":0,"weight":null}}'


def changed(**fields):
    score = Score(name="a")
    for name, value in fields.items():
        setattr(score, name, value)
    return score


@pytest.mark.parametrize(
    ("annotation", "result", "field"),
    [
        (Score, Score.model_construct(), "name"),
        (Score, Score.model_construct(name=3), "output.name"),
        (Score, changed(points=-1), "output.points"),
        (Score, changed(points="3"), "output.points"),
        (Score, changed(name=""), "output.name"),
        (list[Point], [Point("1")], r"output\[0\].x"),
        (Score, Score(name="a", weight=math.nan), "output.weight is nan"),
        (float, math.inf, "output is inf"),
        (Any, {"a": [math.nan]}, r"output.a\[0\] is nan"),
        (Any, {"a": Score(name="a", weight=math.inf)}, "output.a.weight is inf"),
        (Any, {"a": "\ud800"}, "output.a holds a lone surrogate"),
        (Score, changed(name="\ud800"), "output.name"),
        (Any, {"a": 10**5000}, "output.a has more than"),
        (Any, {"a": object()}, "output"),
        (None, 1, "output"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_broken_output_names_its_field(annotation, result, field):
    with pytest.raises(Violation, match=field):
        passing(annotation).dump_output(result)


def test_any_is_exact():
    value = {"z": 2**200, "a": "\0 你好 ${x} NaN", "m": [1.0, None, True, -0.0, 1e300]}
    step = passing(Any)
    back = step.parse_inputs(b'{"value":%s}' % step.dump_output(value))["value"]
    assert repr(back) == repr(value)


def test_a_model_that_cannot_read_its_own_output_is_still_stored():
    class Report(BaseModel):
        model_config = ConfigDict(extra="forbid")
        tags: list[str]
        token: str = Field(exclude=True)

        @field_serializer("tags")
        def join(self, tags) -> str:
            return ",".join(tags)

        @computed_field
        def count(self) -> int:
            return len(self.tags)

    assert passing(Report).dump_output(Report(tags=["a", "b"], token="t")) == b'{"tags":"a,b","count":2}'


@pytest.mark.parametrize(
    ("aliases", "key"),
    [
        ({"alias": "from"}, "from"),
        ({"validation_alias": "from"}, "from"),
        ({"serialization_alias": "from"}, "sender"),
        ({"validation_alias": AliasChoices("from", "by"), "serialization_alias": "out"}, "from"),
    ],
)
def test_aliases_round_trip_between_steps(aliases, key):
    class Mail(BaseModel):
        sender: str = Field(**aliases)
        replies: list[Mail] = []

    step = passing(list[Mail])
    mails = [Mail.model_validate({key: "ann", "replies": [{key: "bo"}]})]
    stored = step.dump_output(mails)
    assert json.loads(stored) == [{key: "ann", "replies": [{key: "bo", "replies": []}]}]
    assert step.parse_inputs(b'{"value":%s}' % stored) == {"value": mails}
    assert key in json.dumps(step.spec.returns) and '"out"' not in json.dumps(step.spec.returns)
    assert mismatch(step.spec.returns, {**step.spec.params, **step.spec.params["properties"]["value"]}) is None


def test_importing_and_decorating_load_nothing_heavy():
    code = "import sys, callsheet as cs\n@cs.step\ndef f(a: int) -> int: ...\nprint(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "apsw", "httpx", "callsheet.engine"} & set(loaded)
