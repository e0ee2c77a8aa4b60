import copy

import pytest

from callsheet.flow.faults import FlowError
from tests.support.documents import defined, faults, sends, shouts

ONE = {"set": 1}


@pytest.mark.parametrize(
    ("node", "says"),
    [
        ("shout", "such as {call: shout}"),
        (None, "got nothing"),
        ({"cal": "shout", "with": {"text": "x"}}, "Did you mean 'call'?"),
        ({"label": "x"}, "no kind"),
        ({"set": 1, "sleep": 1}, "set and sleep"),
        ({"call": "shuot", "with": {"text": "x"}}, "Did you mean 'shout'?"),
        ({"call": "${input.text}"}, "fixed before the flow runs"),
        ({"call": "shout", "wiht": {"text": "x"}}, "Did you mean 'with'?"),
        ({"call": "shout", "with": ["x"]}, "expected a mapping"),
        (shouts(returns="str"), "a call takes no 'returns'"),
        (shouts(timeout="soon"), "not a duration"),
        (shouts(timeout=0), "longer than zero"),
        (shouts(retry=-1), "0 or more"),
        (shouts(retry=True), "got true"),
        (shouts(retry={"maxx": 1}), "Did you mean 'max'?"),
        (shouts(on_failure="skipp"), "Did you mean 'skip'?"),
        (shouts(when="input.text"), "${input.text}"),
        (shouts(when="${input.text} == 'a'"), "always true"),
        (shouts("${input.text +}"), "a.with.text"),
        (shouts(after="nothing"), "no node named 'nothing'"),
        (shouts(compensate=ONE), "a compensation is a 'call'"),
        (shouts(compensate=sends(on_failure="skip")), "takes no 'on_failure'"),
        ({"set": 1, "timeout": "1s"}, "no effect on 'set'"),
        ({"map": [1], "do": ONE, "retry": 2}, "no effect on 'map'"),
        ({"wait": "paid", "retry": 2}, "no effect on 'wait'"),
        ({"map": [1]}, "'do' is missing"),
        ({"map": "input.text", "do": ONE}, "${input.text}"),
        ({"map": [1], "do": ONE, "min_success": 80}, "0.8 for 80%"),
        ({"map": [1], "do": ONE, "concurrency": 0}, "1 or more"),
        ({"map": [1], "as": "index", "do": ONE}, "already has a meaning"),
        ({"branch": []}, "an empty list"),
        ({"branch": [{"do": ONE}, {"when": True, "do": ONE}]}, "move it last"),
        ({"branch": ["x"]}, "expected a mapping"),
        ({"loop": {}, "do": ONE}, "'max' is missing"),
        ({"loop": {"max": 2, "do": ONE}}, "goes beside 'loop:'"),
        ({"agent": None, "instructions": "x"}, "goes inside 'agent:'"),
        ({"agent": {"instructions": "x"}, "returns": "Knd"}, "Did you mean 'Kind'?"),
        ({"http": {"path": "/x"}}, "'resource' is missing"),
        ({"http": {"resource": "r", "path": "https://example.test/x"}}, "base_url"),
        ({"http": {"resource": "r", "path": "/", "method": "GTE"}}, "Did you mean 'GET'?"),
        ({"approval": {"approvers": []}}, "an empty list"),
        ({"approval": {"timeout": 1}, "timeout": 2}, "Keep one"),
        ({"sleep": "10 parsecs"}, "not a duration"),
        ({"flow": "other"}, "no flow named 'other'"),
        ({"nodes": [ONE]}, "mapping of names to nodes"),
    ],
)
def test_one_mistake_gives_one_fault(node, says):
    [fault] = faults({"a": node, "reader": {"set": "${a}"}})
    assert says in fault


@pytest.mark.parametrize("name", ["my-node", "1st", "for", "input", "result", "null", "a.b", "", 3, "ａ"])
def test_names_that_expressions_cannot_read_are_refused(name):
    assert len(faults({name: shouts("${input.text}")})) == 1


def test_names_may_be_chinese_or_those_of_functions():
    flow = defined({"分类": shouts(), "max": {"set": "${max([len(分类), 1])}"}})
    assert flow.root.needs == {"分类": (), "max": ("分类",)}


def test_a_value_that_json_cannot_hold_is_refused():
    [fault] = faults({"a": {"set": {"x": float("nan")}}})
    assert "a.set.x" in fault


def test_every_fault_is_reported_at_once():
    nodes = {
        "a": {"call": "nope"},
        "b": shouts(3),
        "c": {"set": "${d}"},
        "d": {"set": "${c}"},
        "e": {"race": [sends()]},
    }
    assert len(faults(nodes, outptu=1)) == 5


def test_a_cycle_is_named_once_and_its_readers_are_not_blamed():
    nodes = {
        "z": shouts("${a}"),
        "a": shouts("${b}"),
        "b": shouts(after=["c"]),
        "c": {"map": [1], "do": shouts("${a}")},
    }
    [fault] = faults(nodes)
    assert "a -> b -> c -> a" in fault


def test_a_node_that_reads_itself_is_told_about_result():
    [fault] = faults({"a": shouts(review_if="${a == ''}")})
    assert "'result'" in fault


def test_the_nearest_name_wins():
    inner = {"nodes": {"x": {"set": "text"}, "y": shouts("${x}")}, "output": "${y}"}
    each = {"map": "${x}", "as": "x", "do": shouts("${x}")}
    assert defined({"x": {"set": ["a"]}, "inner": inner, "each": each}).root.needs == {
        "x": (),
        "inner": (),
        "each": ("x",),
    }


def test_a_chain_may_be_longer_than_the_call_stack():
    nodes = {f"n{i}": shouts(f"${{n{i + 1}}}") for i in range(2000)}
    assert defined(nodes | {"n2000": shouts()}).root.needs["n0"] == ("n1",)
    [fault] = faults(nodes | {"n2000": shouts("${n0}")})
    assert "(1981 more)" in fault


@pytest.mark.parametrize("fields", ["a", "ab"])
def test_types_that_grow_along_a_chain_are_bounded(fields):
    nodes = {f"n{i}": {"set": dict.fromkeys(fields, f"${{n{i + 1}}}")} for i in range(150)}
    assert defined(nodes | {"n150": ONE}, output="${n0}").root.needs["n0"] == ("n1",)


EVERY_KIND = {
    "a": sends(retry={"max": 1}, compensate=sends("${result}"), fallback=ONE, review_if="${result}", when="${input}"),
    "b": {"agent": {"instructions": "x"}, "with": {"x": "${a}"}, "returns": {"x": "int"}},
    "c": {"http": {"resource": "r", "path": "/", "query": {"q": 1}, "idempotent": False}, "after": ["d"]},
    "d": {"approval": {"show": "${b}", "approvers": ["x"], "on_reject": "continue"}, "timeout": 1},
    "e": {"map": ["${d}"], "as": "x", "min_success": 1, "do": {"nodes": {"y": sends("${x}")}, "output": "${y}"}},
    "f": {"branch": [{"when": "${a}", "do": {"sleep": 1}}, {"do": {"race": [{"wait": "x"}]}}]},
    "g": {"loop": {"max": 1, "until": "${result}", "start": 1}, "do": {"set": "${previous}"}},
}


def damaged(value):
    """Copies of `value`, each with one part removed or replaced."""
    yield from (None, 0, "x", "${", "${a}", [], [{}], {}, {1: 2})
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            without = copy.copy(value)
            del without[key]
            yield without
            for part in damaged(value[key]):
                changed = copy.copy(value)
                changed[key] = part
                yield changed


def test_a_damaged_document_is_refused_or_compiles():
    outcomes = set()
    for nodes in damaged(EVERY_KIND):
        try:
            outcomes.add(defined(nodes).root.kind)
        except FlowError:
            outcomes.add("refused")
    assert outcomes == {"flow", "refused"}
