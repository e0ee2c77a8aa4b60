import random
import threading
from typing import Any

import pytest
from ruamel.yaml import YAML

import callsheet as cs
from callsheet.flow.cycles import reachable
from callsheet.flow.define import define


@cs.step(writes=False)
def read(value: Any = None) -> Any: ...


@cs.step(idempotent=True)
def unsure(value: Any = None) -> Any: ...


@cs.step
def write(value: Any = None) -> Any: ...


@cs.step
def plan(goal: dict[str, Any]) -> dict[str, Any]: ...


@cs.agent
def think() -> str:
    """Think."""


@cs.agent(tools=[read])
def research() -> str:
    """Look it up."""


@cs.agent(tools=[read, cs.tool(write, approval=True)])
def act() -> str:
    """Do it."""


@cs.planner(tools=[read], decide=plan)
def planned() -> Any: ...


@cs.flow
def reading():
    return read()


@cs.flow
def writing():
    return write.options(after=[])()


@cs.flow
def asking():
    return cs.approval("Go on?").value


def traced(body):
    """The flow, which must also load back from its export with the same hash."""
    flow = cs.flow(body, name="f")
    document = YAML(typ="safe").load(flow.to_yaml(modules=[]))
    assert define(document, steps=flow.steps, flows={f.name: f for f in (reading, writing, asking)}).hash == flow.hash
    return flow


def links(block):
    return {name: node["after"] for name, node in block["nodes"].items() if "after" in node}


WRITES = {
    "unsafe step": write,
    "step that does not say": unsure,
    "post": lambda: cs.http("crm", "/", method="POST", idempotent=True),
    "get that writes": lambda: cs.http("crm", "/", writes=True),
    "agent": act,
    "decider": planned,
    "sub-flow": writing,
    "block": lambda: cs.block(lambda: write(read())),
    "map": lambda: cs.map([1], write),
    "case": lambda: cs.branch((True, read), otherwise=write),
    "loop": lambda: cs.loop(write, max=2),
    "entrant": lambda: cs.race(read, unsure),
    "fallback": read.options(fallback=write),
    "compensated": read.options(compensate=write),
}
READS = {
    "step": read,
    "get": lambda: cs.http("crm", "/"),
    "post that reads": lambda: cs.http("crm", "/", method="POST", writes=False),
    "model": think,
    "agent": research,
    "sub-flow": reading,
    "map": lambda: cs.map([1], read),
}
OPTED_OUT = {
    "step": write.options(after=[]),
    "container": lambda: cs.map([1], write, after=[]),
    "all that a container holds": lambda: cs.map([1], write.options(after=[])),
}
APPROVALS = {
    "node": lambda: cs.approval("Go on?"),
    "review": read.options(review_if=lambda result: True),
    "sub-flow": asking,
    "case": lambda: cs.branch((True, lambda: cs.approval("Go on?"))),
    "item": lambda: cs.map([1], cs.approval),
    "fallback": read.options(fallback=lambda: cs.approval("Go on?")),
}
PAUSES = {
    "wait": lambda: cs.wait("go"),
    "sleep": lambda: cs.sleep("1h"),
    "race": lambda: cs.race(lambda: cs.wait("go"), lambda: cs.sleep("1h")),
}


def each(calls):
    return pytest.mark.parametrize("call", calls.values(), ids=calls)


@each(WRITES)
def test_a_write_waits_for_an_earlier_call_that_it_never_meets(call):
    def body():
        read.options(name="guard")()
        return call()

    assert list(links(traced(body).spec).values()) == [["guard"]]


@each(WRITES)
def test_calls_that_are_joined_stay_parallel(call):
    assert links(traced(lambda: [write(), call()]).spec) == {}
    assert links(traced(lambda: read([read(write()), call()])).spec) == {}


@each(READS | {f"after=[] on {name}": call for name, call in OPTED_OUT.items()})
def test_reads_and_those_that_opt_out_wait_for_nothing(call):
    def body():
        read(cs.approval("Go on?").value)
        cs.wait("go")
        call()

    assert links(traced(body).spec) == {}


@each(APPROVALS)
def test_a_write_waits_for_an_approval_even_if_they_are_joined(call):
    spec = traced(lambda: [call(), write()]).spec
    assert links(spec) == {"write": list(spec["nodes"])[:1]}


def test_a_tools_approval_guards_only_its_own_call():
    assert links(traced(lambda: [act(), write()]).spec) == {}


@each(PAUSES)
def test_a_write_after_a_pause_must_say_whether_it_waits(call):
    def unclear():
        call()
        write()
        write()

    with pytest.raises(cs.FlowError) as caught:
        cs.flow(unclear)
    [fault] = caught.value.faults
    assert (fault.file, fault.line) == (__file__, unclear.__code__.co_firstlineno + 2)
    assert "after=[...]" in fault.message and "after=[]" in fault.message

    def through_a_guard():
        read(call())
        write()

    assert links(traced(through_a_guard).spec) == {"write": ["read"]}
    assert links(traced(lambda: [call(), write()]).spec) == {}
    assert len(links(traced(lambda: write.options(after=[call()])()).spec)) == 1


def test_naming_one_node_in_after_opts_out_of_no_other():
    def body():
        cs.approval("Go on?")
        write.options(after=[cs.wait("go")])()

    assert links(traced(body).spec) == {"write": ["review", "wait"]}


def test_lines_order_the_inside_of_each_function_but_not_its_rivals():
    def steps(_=None):
        unsure()
        return unsure()

    def body():
        return [cs.map([1], steps), cs.race(steps, steps), read.options(fallback=steps)()]

    nodes = traced(body).spec["nodes"]
    assert links({"nodes": nodes}) == {}
    assert [links(block) for block in (nodes["map"]["do"], *nodes["race"]["race"], nodes["read"]["fallback"])] == [
        {"unsure_2": ["unsure"]},
        {"unsure_4": ["unsure_3"]},
        {"unsure_6": ["unsure_5"]},
        {"unsure_8": ["unsure_7"]},
    ]


def test_a_jump_skips_the_writes_on_the_lines_that_it_passes():
    def body():
        cs.approval("Go on?", jump_to=["last"])
        write()
        write.options(name="last")()

    assert traced(body).root.between("review", "last") == ["write"]


def test_a_send_back_covers_the_writes_that_lines_put_after_its_target():
    def body(**options):
        draft = read()
        write.options(**options)()
        return write(cs.approval(draft, send_back_to=[draft]).value)

    with pytest.raises(cs.FlowError, match="could repeat the step 'write'"):
        cs.flow(lambda: body(), name="f")
    assert links(traced(lambda: body(after=[])).spec) == {"write_2": ["write"]}


@pytest.mark.parametrize("seed", range(40))
def test_random_flows_get_the_links_of_the_rule_and_no_other(seed):
    draw = random.Random(seed)
    kinds = {f"n{line}": draw.choice([read, write, write, cs.approval]) for line in range(9)} | {"n9": write}
    names = list(kinds)
    takes = {name: draw.sample(names[:line], min(line, draw.randint(0, 2))) for line, name in enumerate(names)}
    returned = draw.sample(names, 3)

    def body():
        values = {}
        for name, kind in kinds.items():
            given = [values[each] for each in takes[name]]
            values[name] = (
                cs.approval(1, name=name, after=given) if kind is cs.approval else kind.options(name=name)(given)
            )
        return [values[name] for name in returned]

    joins = [{join, *reachable(takes | {"output": returned}, join)} for join in (*names, "output")]
    wanted = {name: list(takes[name]) for name in names}
    for line, name in enumerate(names):
        for earlier in names[:line] if kinds[name] is write else ():
            if kinds[earlier] is cs.approval or not any({name, earlier} <= join for join in joins):
                wanted[name].append(earlier)
    needs = traced(body).spec["needs"]
    for name in names:
        assert reachable(needs, name).keys() == reachable(wanted, name).keys()
        for added in set(needs[name]) - set(takes[name]):
            assert not any(added in reachable(needs, other) for other in needs[name])


def test_thousands_of_lines_get_one_link_each():
    def body():
        for _ in range(3000):
            write()

    assert [len(after) for after in links(cs.flow(body).spec).values()] == [1] * 2999


async def test_nothing_is_closed_before_its_approval_or_after_a_failed_backup(db):
    closed = []

    @cs.step
    def back_up(account: str) -> None:
        if account == "full":
            raise cs.Permanent("the bucket is full")

    @cs.step(idempotent=True)
    def close(account: str) -> None:
        closed.append(account)

    @cs.flow
    def closing(account: str):
        cs.approval("Close it?")
        back_up(account)
        close(account)

    async with cs.Engine(db, flows=[closing]) as engine:
        runs = {name: await engine.start(closing, {"account": name}) for name in ("kept", "full", "acme")}
        assert [await run.wait() for run in runs.values()] == ["BLOCKED"] * 3
        assert closed == []
        await runs["kept"].reject("review", user="cfo")
        await runs["full"].approve("review", user="cfo")
        await runs["acme"].approve("review", user="cfo")
        assert [await run.wait() for run in runs.values()] == ["FAILED", "FAILED", "SUCCEEDED"]
    assert closed == ["acme"]


def test_joined_writes_run_at_once(db):
    both = threading.Barrier(2, timeout=30)

    @cs.step
    def meet() -> int:
        return both.wait()

    assert sorted(cs.flow(lambda: [meet(), meet()], name="f").run(db=db)) == [0, 1]
