from typing import Literal

import pytest
from pydantic import BaseModel

from callsheet.flow.assignable import mismatch
from callsheet.flow.contract import Contract
from callsheet.flow.inference import infer, narrow
from callsheet.flow.types import describe, parse_type


class Row(BaseModel):
    name: str
    score: float | None
    parent: "Row | None" = None


class Paid(BaseModel):
    kind: Literal["paid"]
    value: int


class Failed(BaseModel):
    kind: Literal["failed"]
    value: str


WRITTEN = {
    "row": "Row",
    "maybe": "Row | None",
    "rows": "list[Row | None]",
    "n": "int | None",
    "anything": "Any",
    "skipped": "Any | None",
    "outcome": "Paid | Failed",
    "kind": "Literal['billing', 'other']",
    "counts": "dict[str, int | None]",
}
SCOPE = {name: parse_type(each, {"Row": Row, "Paid": Paid, "Failed": Failed}) for name, each in WRITTEN.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n or 0", "int"),
        ("(maybe or row).name", "str"),
        ("maybe and maybe.name", "None | str"),
        ("n is not None and n > 1", "bool"),
        ("n is None or n > 1", "bool"),
        ("0 if not (n != null and row.score) else n * row.score", "int | float"),
        ("n + 1 if n == 1 or n in [2, 3] else 0", "int"),
        ("row.parent.parent.name if row.parent and row.parent.parent else ''", "str"),
        ("[r.name for r in present(rows)]", "list[str]"),
        ("sum(r.score for r in rows if r if r.score is not None)", "float"),
        ("[r.name for r in rows] if all(r is not None for r in rows) else []", "list[str] | list[Any]"),
        ("None not in rows and rows[0].name", "bool | str"),
        ("rows[0].name if rows[0] else ''", "str"),
        ("[counts[k] + 1 for k in counts if counts[k] is not None]", "list[int]"),
        ("{k: v for k, v in items(counts) if v}", "dict[str, int]"),
        ("[upper(r.name) * i for i, r in enumerate(present(rows))]", "list[str]"),
        ("[upper(a) for a, b in [[row.name, n]]]", "list[str]"),
        ("max(present(rows), key=lambda r: r.score or 0).name", "str"),
        ("get(maybe, 'name', '')", "str"),
        ("maybe.name if get(maybe, 'score') else ''", "str"),
        ("outcome.value if outcome.kind == 'paid' else 0", "int"),
        ("anything.a[0].b + 1", "Any"),
        ("(skipped or {}).a", "Any"),
        ("skipped.a if skipped is not None else 1", "Any"),
        ("{**outcome, 'a': 1}.a", "Any"),
        ("[n for n in range(3) if n > 1]", "list[int]"),
        ("len(rows) / 2", "float"),
    ],
)
def test_valid_expressions_have_a_type_and_no_problem(text, expected):
    schema, problems = infer("${" + text + "}", SCOPE)
    assert (describe(schema), problems) == (expected, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rwo.name", "unknown name 'rwo'. Did you mean 'row'?"),
        ("row.nmae", "row has no field 'nmae'. Did you mean 'name'?"),
        ("row['zzz']", "Its fields are: name, score, parent"),
        ("rows.name", "[x.name for x in rows]"),
        ("maybe.name", "Test `maybe is not None` first"),
        ("skipped.a", "skipped may be null"),
        ("maybe.name if maybe is None else ''", "maybe may be null"),
        ("n is not None or n > 1", "n may be null"),
        ("(n or row.score) and n + 1", "n may be null"),
        ("[r.name for r in rows]", "r may be null"),
        ("sum(values(counts))", "present()"),
        ("sum([row.name])", "adds only numbers"),
        ("row.name + 1", "'+' cannot be applied to str and int"),
        ("row.name > 1", "'>' cannot be applied"),
        ("len(n or 1)", "len() takes"),
        ("kind == 'biling'", "Did you mean 'billing'?"),
        ("1 +", "invalid syntax"),
    ],
)
def test_each_fault_is_reported_once(text, message):
    [problem] = infer("${" + text + "}", SCOPE)[1]
    assert message in problem.message


def test_every_problem_says_where_it_is():
    schema, problems = infer({"a": ["ok ${n}", "${x} ${y}"], "b": "${"}, SCOPE)
    assert [problem.where for problem in problems] == [("a", 1), ("a", 1), ("b",)]
    assert describe(schema) == "{a: list[str], b: Any}"


def test_a_condition_narrows_a_scope():
    condition = "${maybe is None or maybe.score is None or not rows[0]}"
    guarded = "${maybe.score + len(rows[0].name)}"
    assert infer(guarded, narrow(condition, SCOPE, False)) == ({"type": "number"}, [])
    assert infer(guarded, narrow(condition, SCOPE, True))[1]
    assert narrow("${", SCOPE, True) == narrow(True, SCOPE, True) == SCOPE


def test_a_condition_narrows_a_literal():
    other = parse_type("Literal['other']", {})
    assert mismatch(SCOPE["kind"], other)
    assert mismatch(narrow("${kind == 'billing'}", SCOPE, False)["kind"], other) is None


def test_the_type_of_a_constant_admits_other_values():
    edited = {"text": "new", "tags": ["a"]}
    assert Contract(infer({"text": "old", "tags": []}, {})[0]).admit(edited, "value") == edited
