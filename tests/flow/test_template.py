import copy

import pytest

from callsheet.flow.template import ExpressionError, Template


def evaluate(value, url_path=False, **names):
    return Template(value, url_path=url_path).evaluate(names.__getitem__)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${a}", {"n": [1, None, True], "t": "é"}),
        ("is ${a}", 'is {"n":[1,null,true],"t":"é"}'),
        ("${a.t}${a.n[0]} ${null}", "é1 null"),
        ("$${a} costs $5 {x}", "${a} costs $5 {x}"),
        ("${ {'k': {'j': '}'}}.k.j }", "}"),
        ("""${'${a}' + "it's" + '\\'#'}""", "${a}it's'#"),
        ("${1 +\n  a\n  .n[0]}", 2),
        ("", ""),
    ],
)
def test_text(text, expected):
    assert evaluate(text, a={"n": [1, None, True], "t": "é"}) == expected


def test_values_come_back_exactly_and_are_not_changed():
    data = {"z": 10**60, "a": "x\0y", "rows": [3, 1, 2], "code": "${1 / 0}"}
    before = copy.deepcopy(data)
    result = evaluate({"b": "${d}", "a": ["${sorted(d.rows) + d.rows}", "<${d.code}>", 1.5]}, d=data)
    assert repr(result) == repr({"b": before, "a": [[1, 2, 3, 3, 1, 2], "<${1 / 0}>", 1.5]})
    assert data == before


def test_names_are_the_free_ones():
    template = Template({"a": "${[x + y for x in x if len(z)]}", "b": ["${max(q, key=lambda r: r.s) or true} $${w}"]})
    assert template.names == {"x", "y", "z", "q"}


def test_reads_only_what_it_needs_and_once_in_a_loop():
    asked = []

    def lookup(name):
        asked.append(name)
        return {"v": 1, "unread": object()}

    assert Template("${[a.v or b for i in range(3)]}").evaluate(lookup) == [1, 1, 1]
    assert asked == ["a"]


def test_path_values_are_encoded_and_the_rest_of_a_request_is_not():
    request = {"path": "/u/${v}/x?q=${e}", "query": {"path": "${v}"}, "json": "${n}"}
    assert evaluate(request, url_path=True, v="../a b?#中", e="", n=1) == {
        "path": "/u/..%2Fa%20b%3F%23%E4%B8%AD/x?q=",
        "query": {"path": "../a b?#中"},
        "json": 1,
    }
    assert evaluate("${v}", url_path=True, v="//host/") == "%2F%2Fhost%2F"


@pytest.mark.parametrize(
    ("path", "value"),
    [("/u/${v}", ""), ("/u/${v}/x", ".."), ("/u/${v}?a", "."), ("/u/${v}${v}", "."), ("/.${v}", "."), ("/${v}", None)],
)
def test_a_value_cannot_change_the_endpoint(path, value):
    with pytest.raises(ExpressionError, match="path"):
        evaluate(path, url_path=True, v=value)
