"""Random nested flows give what a plain recursive evaluator gives, and run each step just as often."""

import asyncio
import itertools
from collections import Counter
from typing import Any

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import callsheet as cs
from tests.support.flows import assert_log_gives_snapshot, flow


def weight(value):
    """A number for any output, so that any node can read any other."""
    return len(str(value))


def compute(tag, seen):
    result = (tag + weight(seen)) % 7
    if result == 0:
        raise cs.Permanent("unlucky")
    return result * 10**result


@cs.step
async def work(tag: int, seen: Any) -> int:
    cs.context().deps.append((tag, str(seen)))
    for _ in range(tag % 3):
        await asyncio.sleep(0)
    return compute(tag, seen)


@cs.step(idempotent=True)
async def weigh(value: Any) -> int:
    return weight(value)


@st.composite
def blocks(draw, numbers, tags, depth):
    """`numbers` are the names in scope that hold a number. Each node's weight becomes one for later nodes."""
    nodes, numbers = {}, list(numbers)
    for _ in range(draw(st.integers(1, 3))):
        name = f"n{next(tags)}"
        nodes[name] = draw(any_node(numbers, tags, depth))
        nodes[f"w{name}"] = {"call": weigh, "with": {"value": f"${{{name}}}"}}
        numbers.append(f"w{name}")
    return {"nodes": nodes, "output": [f"${{{name}}}" for name in nodes]}


@st.composite
def any_node(draw, numbers, tags, depth):
    number = st.sampled_from(numbers)
    condition = st.builds("${{{} % {} > 0}}".format, number, st.integers(2, 3))
    kind = draw(st.sampled_from(["map", "block", "branch", "loop", "call", "set"] if depth else ["call", "set"]))
    inner = any_node(numbers, tags, depth - 1)
    if kind == "call":
        seen = [f"${{{name}}}" for name in draw(st.lists(number, max_size=3))]
        node = {"call": work, "with": {"tag": next(tags), "seen": seen}}
        node |= draw(st.sampled_from([{"on_failure": "skip"}, {"fallback": {"set": -1}}]))
    elif kind == "set":
        node = {"set": f"${{{draw(number)} + 1}}"}
    elif kind == "block":
        node = draw(blocks(numbers, tags, depth - 1))
    elif kind == "branch":
        node = {"branch": [{"when": draw(condition), "do": draw(inner)} for _ in range(draw(st.integers(1, 2)))]}
    elif kind == "loop":
        node = {"loop": {"max": draw(st.integers(1, 3))}, "do": draw(any_node([*numbers, "index"], tags, depth - 1))}
    else:
        alias = f"i{next(tags)}"
        items = f"${{[x + {draw(number)} for x in {list(range(1, draw(st.integers(2, 4))))} if x != {draw(number)}]}}"
        do = draw(any_node([*numbers, alias, "index"], tags, depth - 1))
        node = {"map": items, "as": alias, "concurrency": draw(st.integers(1, 3)), "do": do}
    return node | ({"when": draw(condition)} if draw(st.integers(0, 3)) == 3 else {})


def value_of(written, scope):
    """These tests' own expressions are also Python."""
    if isinstance(written, list):
        return [value_of(item, scope) for item in written]
    return eval(written[2:-1], dict(scope)) if isinstance(written, str) else written


def reference(node, scope, calls):
    if not value_of(node.get("when", True), scope):
        return None
    if "set" in node:
        return value_of(node["set"], scope)
    if "nodes" in node:
        for name, child in node["nodes"].items():
            scope = scope | {name: reference(child, scope, calls)}
        return value_of(node["output"], scope)
    if "branch" in node:
        taken = next((case["do"] for case in node["branch"] if value_of(case["when"], scope)), None)
        return taken and reference(taken, scope, calls)
    if "loop" in node:
        return [reference(node["do"], scope | {"index": index}, calls) for index in range(node["loop"]["max"])][-1]
    if "map" in node:
        items = enumerate(value_of(node["map"], scope))
        return [reference(node["do"], scope | {node["as"]: item, "index": index}, calls) for index, item in items]
    arguments = {name: value_of(written, scope) for name, written in node["with"].items()}
    if node["call"] is weigh:
        return weight(**arguments)
    calls.append((arguments["tag"], str(arguments["seen"])))
    try:
        return compute(**arguments)
    except cs.Permanent:
        return reference(node["fallback"], scope, calls) if "fallback" in node else None


def test_random_flows_agree_with_a_reference_evaluator(db):
    calls = []
    with asyncio.Runner() as runner:
        engine = runner.run(cs.Engine(db, deps=calls).__aenter__())

        async def outcome(root, number):
            run = await engine.start(flow(root["output"], top={"input": {"n": "int"}}, **root["nodes"]), {"n": number})
            result = await run.result()
            await assert_log_gives_snapshot(run)
            return result

        @settings(max_examples=80, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
        @given(st.data(), st.integers(0, 5))
        def agree(data, number):
            root, expected = data.draw(blocks(['input["n"]'], itertools.count(), 3)), []
            calls.clear()
            assert runner.run(outcome(root, number)) == reference(root, {"input": {"n": number}}, expected)
            assert Counter(calls) == Counter(expected)

        try:
            agree()
        finally:
            runner.run(engine.__aexit__())
