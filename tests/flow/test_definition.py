import copy

import pytest

from callsheet.flow.define import define
from callsheet.flow.steps import step
from tests.support.documents import STEPS, defined, faults, sends, shouts

ONE = {"set": 1}
HTTP = {"resource": "r", "path": "/"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (shouts(timeout="1m", retry=2), shouts(retry={"max": 2}, timeout=60, on_failure="fail", after=[])),
        (
            {"call": "classify", "with": {"text": "x", "limit": 1}},
            {"with": {"limit": 1, "text": "x"}, "call": "classify"},
        ),
        ({"map": [1], "do": ONE}, {"do": ONE, "as": "item", "concurrency": 32, "map": [1]}),
        (
            {"map": [1], "do": ONE, "min_success": 1},
            {"map": [1], "do": ONE | {"on_failure": "skip"}, "min_success": 1.0},
        ),
        ({"agent": {"instructions": "x"}}, {"agent": {"model": "default", "instructions": "x"}, "returns": "str"}),
        ({"http": HTTP}, {"http": {"path": "/", "method": "get", "idempotent": True}, "resource": "r"}),
        ({"approval": {"timeout": 60}}, {"approval": None, "timeout": "1m"}),
    ],
)
def test_spellings_of_one_flow_share_a_hash(one, other):
    assert defined({"a": one}).hash == defined({"a": other}, modules=["elsewhere"]).hash


def test_key_order_in_a_value_is_kept_and_counts():
    first, second = (defined({"a": {"set": dict.fromkeys(keys)}}) for keys in ("za", "az"))
    assert list(first.spec["nodes"]["a"]["set"]) == ["z", "a"]
    assert first.hash != second.hash


def test_a_steps_safety_is_part_of_the_version_and_unused_steps_are_not():
    document = {"flow": "f", "nodes": {"a": shouts()}}
    unsafe = step(STEPS["shout"].fn)
    assert define(document, steps=STEPS).hash == define(document, steps={"shout": STEPS["shout"]}).hash
    assert define(document, steps=STEPS).hash != define(document, steps={"shout": unsafe}).hash


def test_the_document_is_left_as_it_was():
    nodes = {"a": {"map": [1], "min_success": 1, "do": {"approval": {}, "timeout": 1}}}
    before = copy.deepcopy(nodes)
    defined(nodes)
    assert nodes == before


def test_sub_flows_and_their_steps_are_embedded_at_any_depth():
    use = {"with": {"text": "x"}}
    middle = defined({"a": {"flow": "inner"} | use}, flow="middle", flows=[defined({"a": sends()}, flow="inner")])
    outer = defined({"a": {"flow": "middle"} | use}, flows=[middle])
    assert (list(outer.spec["flows"]), list(outer.spec["steps"])) == (["inner", "middle"], ["send"])
    assert outer.steps["send"] is STEPS["send"]
    assert outer.root.nodes["a"].nodes["a"].nodes["a"].step.name == "send"


def test_a_sub_flow_cannot_bring_another_step_of_the_same_name():
    inner = define({"flow": "inner", "nodes": {"a": shouts()}}, steps={"shout": step(STEPS["shout"].fn)})
    [fault] = faults({"a": shouts(), "b": {"flow": "inner"}}, flows=[inner])
    assert "two different steps are named 'shout'" in fault
