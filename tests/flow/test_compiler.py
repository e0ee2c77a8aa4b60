import pytest

from callsheet.errors import Refused
from callsheet.flow.compiler import compile_spec, step_specs
from callsheet.flow.nodes import Retry
from callsheet.flow.values import decode, encode
from tests.support.documents import classify, defined, sends, shouts


def compiled(node, **top):
    """Through bytes, as another process gets a spec."""
    return compile_spec(decode(encode(defined({"a": node}, **top).spec))).nodes["a"]


def test_retries_follow_importance():
    assert compiled(shouts()).retry == Retry(3, 0.5, 60)
    assert compiled(shouts(on_failure="skip")).retry.max == 1
    assert compiled({"map": [1], "do": shouts()}).do.retry.max == 3
    assert compiled({"map": [1], "do": shouts(on_failure="skip")}).do.retry.max == 2
    assert compiled({"map": [1], "do": shouts(retry=0), "min_success": 0.5}).do.retry.max == 0
    assert compiled(shouts(on_failure="skip", retry={"delay": "2s"})).retry == Retry(1, 2, 60)


def test_min_success_makes_items_optional_unless_they_say_otherwise():
    for written, meant in (({}, "skip"), ({"on_failure": "fail"}, "fail"), ({"on_failure": "human"}, "human")):
        assert compiled({"map": [1], "min_success": 0.5, "do": shouts(**written)}).do.on_failure == meant


def test_a_call_takes_its_steps_policy_unless_it_has_its_own():
    call = {"call": "classify", "with": {"text": "x"}}
    plain, own = compiled(call), compiled(call | {"timeout": "1m", "resource": "gpu", "queue": "fleet"})
    assert (plain.timeout, plain.resource, plain.queue, plain.idempotent) == (2, "step:classify", None, True)
    assert (own.timeout, own.resource, own.queue) == (60, "gpu", "fleet")
    assert step_specs(defined({"a": call}).spec) == {"classify": classify.spec}


def test_agent():
    node = compiled({"agent": {"model": "small", "instructions": "On ${input.text}"}, "with": {"n": 1}})
    assert (node.resource, node.idempotent, node.returns.schema) == ("model:small", True, {"type": "string"})
    assert node.args.evaluate(lambda name: {"text": "tea"}) == {"instructions": "On tea", "inputs": {"n": 1}}


@pytest.mark.parametrize(
    ("options", "idempotent"),
    [({}, True), ({"method": "head"}, True), ({"method": "PUT"}, False), ({"idempotent": False}, False)],
)
def test_http(options, idempotent):
    node = compiled({"http": {"resource": "crm", "path": "/users/${input.text}"} | options})
    assert (node.resource, node.idempotent) == ("crm", idempotent)
    method = options.get("method", "GET").upper()
    assert node.args.evaluate(lambda name: {"text": "a/b"}) == {"method": method, "path": "/users/a%2Fb"}


def test_waiting_kinds():
    assert compiled({"sleep": "10m"}).duration.source == 600
    assert compiled({"wait": "paid", "timeout": "2d"}).timeout == 172_800
    approval = compiled({"approval": {"approvers": "lead"}, "timeout": "1h"})
    assert (approval.approvers.source, approval.timeout, approval.on_reject) == (["lead"], 3600, "fail")


def test_containers_and_attachments():
    loop = compiled({"loop": {"max": 2, "start": False, "on_max": "continue"}, "do": {"race": [shouts(label="A")]}})
    assert (loop.max, loop.start.source, loop.on_max, loop.do.entrants[0].label) == (2, False, "continue", "A")
    node = compiled(sends(when=False, fallback={"set": None}, compensate=sends("${result}"), review_if="${result > 1}"))
    assert (node.when.source, node.fallback.kind, node.compensate.step.name) == (False, "set", "send")
    assert node.review_if.names == {"result"}


def test_needs_cover_everything_inside_a_node():
    inner = {"nodes": {"x": shouts("${a}", after="b", fallback=shouts("${c}"))}, "output": "${d}"}
    root = defined({name: shouts() for name in "abcde"} | {"inner": inner}).root
    assert root.needs["inner"] == ("a", "b", "c", "d")
    assert root.nodes["inner"].needs == {"x": ()}


def test_each_use_of_a_sub_flow_has_its_own_arguments():
    inner = defined({"a": shouts()}, flow="inner")
    uses = {name: {"flow": "inner", "with": {"text": name}, "label": name} for name in "ab"}
    nodes = defined(uses, flows=[inner]).root.nodes.values()
    assert [(node.name, node.args.source["text"], node.label) for node in nodes] == [("inner", n, n) for n in "ab"]


def test_a_spec_from_a_newer_version_is_refused():
    with pytest.raises(Refused, match="newer Callsheet"):
        compile_spec(defined({}).spec | {"format": 99})


@pytest.mark.parametrize("keys", [{"review_if": "${result > 0}"}, {"on_failure": "human"}])
def test_an_output_that_a_person_may_supply_keeps_its_type(keys):
    assert compiled({"set": 1} | keys).output_schema == {"type": "integer"}
