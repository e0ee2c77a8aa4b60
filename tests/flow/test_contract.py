import re
from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model

from callsheet.flow.contract import Contract
from callsheet.flow.inference import infer
from callsheet.flow.types import parse_type, schema_of
from callsheet.flow.values import Violation


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, le=9)


class Dog(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["dog"]
    owner: str


class Tree(BaseModel):
    n: int
    next: "Tree | Cat | None" = None


def contract(written):
    return Contract(parse_type(written, {"Cat": Cat, "Dog": Dog, "Tree": Tree}))


def test_fills_defaults_and_drops_undeclared_fields_without_changing_the_value():
    value = {"pets": [{"secret": 1, "kind": "cat"}], "free": {"a": {"b": 1}}, "secret": 2}
    admitted = contract({"free": "dict", "pets": "list[Dog | Cat]"}).admit(value, "output")
    assert repr(admitted) == repr({"pets": [{"kind": "cat", "lives": 9}], "free": {"a": {"b": 1}}})
    assert value["pets"] == [{"secret": 1, "kind": "cat"}]


def test_values_come_back_exactly():
    value = {"z": -(10**300) - 1, "a": "\0中", "f": 2**53 + 1}
    assert repr(contract({"a": "str", "f": "float", "z": "int"}).admit(value, "input")) == repr(value)


def test_a_union_keeps_the_member_that_loses_least():
    small, large = (parse_type({"in": fields}, {}) for fields in ({"a": "int"}, {"a": "int", "b": "int"}))
    assert Contract({"anyOf": [small, large]}).admit({"in": {"a": 1, "b": 2}}, "v") == {"in": {"a": 1, "b": 2}}


def test_defaults_are_not_shared():
    tags = contract({"tags": "list[str] = []"})
    tags.admit({}, "input")["tags"].append("a")
    assert tags.admit({}, "input") == {"tags": []}


@pytest.mark.parametrize(
    ("written", "value", "message"),
    [
        ({"text": "str"}, {"txet": "a"}, "input has no field 'txet'. Did you mean 'text'?"),
        ({"text": "str"}, {}, "input.text is missing"),
        ({"text": "str"}, None, "input should be {text: str}, but is null"),
        ({"a": "list[int] | None"}, {"a": [1, True]}, "input.a[1] should be int, but is bool true"),
        ("int | None", "1", 'input should be int | None, but is str "1"'),
        ("Cat | Dog", {"kind": "dog"}, "input.owner is missing"),
        ("Cat | Dog", {"kind": "cat", "lives": 10}, "input.lives is not valid: 10 is greater"),
        ("Cat | Dog", {"kind": "cat", "live": 1}, "Did you mean 'lives'?"),
        ("Cat | Dog", {"kind": "cow"}, "input should be"),
        ({"at": "datetime"}, {"at": "soon"}, "input.at is not valid"),
        ({"f": "float"}, {"f": float("nan")}, "input.f is nan"),
        ({"f": "float | None"}, {"f": float("inf")}, "input.f is inf"),
        ({"t": "str"}, {"t": {1, 2}}, "input"),
    ],
)
def test_names_the_field_at_fault(written, value, message):
    with pytest.raises(Violation, match=re.escape(message)):
        contract(written).admit(value, "input", extra="refuse")


def test_a_model_that_forbids_extra_fields_refuses_them_even_when_others_drop():
    with pytest.raises(Violation, match="no field 'age'"):
        contract("Dog").admit({"kind": "dog", "owner": "a", "age": 1}, "output")


def test_a_time_needs_no_zone():
    assert contract("datetime").admit("2025-01-02T03:04:05", "input") == "2025-01-02T03:04:05"


def test_recursive_models_of_one_name_nest_and_come_apart():
    namesake = create_model("Tree", n=(str, ...), next=("Tree | None", None))
    namesake.model_rebuild(force=True, _types_namespace={"Tree": namesake})
    scope = {"a": schema_of(Tree), "b": schema_of(namesake)}
    mixed = Contract(infer({"a": "${[a.next]}", "b": "${b}"}, scope)[0])
    value = {"a": [{"n": 1, "next": {"n": 2, "x": 0}}], "b": {"n": "1", "next": {"n": "2", "next": None}}}
    assert mixed.admit(value, "v") == {**value, "a": [{"n": 1, "next": {"n": 2, "next": None}}]}
    with pytest.raises(Violation, match=re.escape("v.b.next.n should be str")):
        mixed.admit({**value, "b": {"n": "1", "next": {"n": 2}}}, "v")


def test_deep_values_are_admitted_up_to_the_limit():
    def chain(length):
        return {"n": length, "next": chain(length - 1)} if length else None

    assert contract("Tree").admit(chain(90), "v") == chain(90)
    with pytest.raises(Violation, match="100 levels"):
        contract("Tree").admit(chain(150), "v")
