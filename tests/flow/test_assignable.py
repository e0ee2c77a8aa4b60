import pytest
from pydantic import BaseModel

from callsheet.flow.assignable import mismatch
from callsheet.flow.inference import infer
from callsheet.flow.types import parse_type


class Ints(BaseModel):
    rest: list["Ints"]
    n: int


class Floats(BaseModel):
    rest: list["Floats"]
    n: float


def compare(given, wanted):
    models = {"Ints": Ints, "Floats": Floats}
    is_value = isinstance(given, str) and given.startswith("${")
    return mismatch(infer(given, {})[0] if is_value else parse_type(given, models), parse_type(wanted, models))


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("Any", "int"),
        ("int | None", "Any"),
        ("int", "float | None"),
        ("str", "Literal['a']"),
        ("Literal['a']", "Literal['a', 'b'] | None"),
        ({"a": "int", "b": "str"}, {"a": "float", "c": "int = 1"}),
        ("dict", {"a": "int"}),
        ({"a": "int"}, "dict[str, float]"),
        ("list[Ints]", "list[Floats]"),
        ("${[]}", "list[str]"),
        ("${[1, 'a']}", "tuple[int, str]"),
        ("${2.0}", "int"),
        ("${'2025-01-02'}", "date"),
    ],
)
def test_fits(given, wanted):
    assert compare(given, wanted) is None


@pytest.mark.parametrize(
    ("given", "wanted", "message"),
    [
        ("str", "int", "it is str, but int is needed"),
        ("float", "int", "it is float"),
        ("${2.5}", "int", "should be int"),
        ("bool", "int", "it is bool"),
        ("str | None", "str", "may be null"),
        ("Any | None", "str", "may be null"),
        ("list[str | None]", "list[str]", "present()"),
        ("${'biling'}", "Literal['billing', 'other']", "Did you mean 'billing'?"),
        ("Literal['a', 'b']", "Literal['a']", '"b" is not one of'),
        ({"nmae": "str"}, {"name": "str"}, "no field 'name'"),
        ({"a": "str"}, "dict[str, int]", "in its field 'a'"),
        ("dict[str, str]", "dict[str, int]", "in its values"),
        ("${[1, 'a']}", "list[int]", "in its items"),
        ("Floats", "Ints", "in its field 'n'"),
    ],
)
def test_does_not_fit(given, wanted, message):
    assert message in compare(given, wanted)
