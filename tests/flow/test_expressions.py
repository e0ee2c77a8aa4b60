import re

import pytest

from callsheet.flow.template import ExpressionError, Template

NAMES = {
    "d": {"items": 1, "keys": 2, "from": "me", "__class__": 3, "ＩＤ": 4, "ID": 5, "none": None},
    "rows": [{"n": 2, "t": "b"}, {"n": 1, "t": "a"}],
    "工单": {"部门": "账务"},
    "ｘ": 1,
}


def evaluate(text, names=NAMES):
    return Template("${" + text + "}").evaluate(names.__getitem__)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[d.items, d.keys, d.from, d.__class__]", [1, 2, "me", 3]),
        ("[工单.部门, len(工单.部门), d.ＩＤ, d.ID, ｘ]", ["账务", 2, 4, 5, 1]),
        ("(true, false, null, None, 1. if d else 2)", [True, False, None, None, 1.0]),
        ("sorted(rows, key=lambda r: r.n)[0].t", "a"),
        ("max(rows, key=lambda r: r.n).t + str(min([], default=null))", "bnull"),
        ("{r.t: i for i, r in enumerate(rows, start=1)}", {"b": 1, "a": 2}),
        ("[[x for x in range(x)] + [x] for x in range(2)]", [[0], [0, 1]]),
        ("{**rows[0], 'n': [*'ab', 1]}", {"n": ["a", "b", 1], "t": "b"}),
        ("any(1 / x for x in [1, 0])", True),
        ("present([0, null, '']) + present(null)", [0, ""]),
        ("join(split(upper(strip(' a,b ')), ',') + [1], '-')", "A-B-1"),
        ("[get(d, 'x'), get(d, 'x', 1), get(null, 'x', 2), get([7], -1), get(d, 'none', 1)]", [None, 1, 2, 7, None]),
        ("[keys(rows[0]), values(rows[0]), items(rows[0])]", [["n", "t"], [2, "b"], [["n", 2], ["t", "b"]]]),
        ("unique(flatten([[1, {'a': [1]}], 1, [{'a': [1]}]]))", [1, {"a": [1]}]),
        ("zip(reversed([1, 2]), list('ab'))", [[2, "a"], [1, "b"]]),
        ("[startswith('ab', 'a'), endswith('ab', 'a'), replace(lower('AB'), 'a', '')]", [True, False, "b"]),
        ("[int('12'), float('1.5'), round(2.567, 1), abs(-2), 2 ** 100]", [12, 1.5, 2.6, 2, 2**100]),
    ],
)
def test_evaluates(text, expected):
    assert repr(evaluate(text)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("${a", "closing '}' is missing"),
        ("${}", "is empty"),
        ("${'a}", "never closed"),
        ("${a) + (b}", "found ')'"),
        ("${a && b}", "Write 'and'"),
        ("${a.lower()}", "lower(text)"),
        ("${lenn(a)}", "Did you mean 'len'?"),
        ("${len(a, b)}", "Usage: len(items)"),
        ("${open('f')}", "no function 'open'"),
        ("${f'{a}'}", "not allowed"),
        ("${{1, 2}}", "write a list"),
        ("${b'a'}", "not allowed"),
        ("${1e999}", "JSON cannot hold"),
        ("${'\\ud800'}", "surrogate"),
        ("${a is 'x'}", "Write '=='"),
        ("${(x := 1)}", "`set` node"),
        ("${[1 for a.b in c]}", "plain names"),
        pytest.param("${" + "-" * 5000 + "1}", "levels deep", id="deep"),
        pytest.param("${[" + "1," * 6000 + "]}", "10,000 characters", id="long"),
        pytest.param("${[1" + " for a in b" * 900 + "]}", "levels deep", id="loops"),
    ],
)
def test_refuses_when_compiled(text, message):
    with pytest.raises(ExpressionError, match=re.escape(message)):
        Template(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d.itmes", "in ${d.itmes}: d has no field 'itmes'. Did you mean 'items'?"),
        ("rows.append", "rows is list, which has no field"),
        ("d.none.x", "d.none is null"),
        ("rows[2]", "rows has length 2"),
        ("missing", "'missing' is not defined"),
        ("'a' + 1", "Convert one side"),
        ("'%s' % 1", "cannot be applied"),
        ("d.none < 1", "x or default"),
        ("1 / 0", "division by zero"),
        ("1e308 * 10", "JSON cannot hold"),
        ("float('nan')", "JSON cannot hold"),
        ("(-1) ** 0.5", "not a real number"),
        ("{1: 2}", "str is needed"),
        ("len(1)", "len() takes"),
        ("max([])", "default="),
        ("[a for a, b in d]", "items(...)"),
        ("9 ** 9 ** 9", "4000 digits"),
        ("round(1, -10 ** 9)", "4000 digits"),
    ],
)
def test_explains_failures(text, message):
    with pytest.raises(ExpressionError, match=re.escape(message)):
        evaluate(text)


@pytest.mark.parametrize(
    "text",
    [
        "'a' * 10 ** 10",
        "[0] * 10 ** 9",
        "[[0] * 10 ** 5] * 10 ** 5",
        "range(10 ** 30)",
        "[1 for a in range(10 ** 5) for b in range(10 ** 5) if false]",
        "[big for big in ['a' * 10 ** 6] for i in range(10 ** 5)]",
        "join(range(10 ** 5), 'a' * 10 ** 5)",
        "replace('a' * 10 ** 5, 'a', 'b' * 10 ** 5)",
    ],
)
def test_work_is_bounded(text):
    with pytest.raises(ExpressionError, match="10,000,000 operations"):
        evaluate(text)


def test_a_hundred_thousand_rows_are_within_the_limits():
    rows = [{"n": n, "text": "t" * 300} for n in range(100_000)]
    text = "sorted([{'row': r, 'n': -r.n} for r in rows if r.n in ids or r.n >= 0], key=lambda r: r.n)"
    result = evaluate(text, {"rows": rows, "ids": list(range(50))})
    assert (len(result), result[0]["row"]) == (100_000, rows[-1])
