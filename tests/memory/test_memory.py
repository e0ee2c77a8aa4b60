import asyncio

import pytest

import callsheet as cs
from callsheet import memory as tools
from tests.support.flows import Gate, call, ended, flow, safe, scripted

USER = {"user": "user:${input.customer}"}


def user():
    return cs.context().memory["user"]


def keys(found):
    return [entry.key for entry in found]


@cs.step(idempotent=True)
def count_visit() -> int:
    visits = user().get("visits", 0) + 1
    user().put("visits", visits)
    return visits


async def test_a_later_run_reads_what_an_earlier_one_wrote(db):
    visits = flow("${a}", a={"call": count_visit, "memory": USER})
    async with cs.Engine(db) as engine:
        seen = [await (await engine.start(visits, {"customer": who})).result() for who in ("ann", "ann", 7, "ann")]
        assert seen == [1, 2, 1, 3]
        assert await engine.memory("user", 7).aget("visits") == 1


async def test_only_the_accepted_attempts_writes_are_stored(db):
    async def write_then_fail(_):
        await user().aput("first", "lost")
        raise cs.Transient

    gate = Gate()

    async def write_then_wait(_):
        await user().aput("second", "kept")
        await gate(None)

    async with cs.Engine(db) as engine:
        writer = flow(a=call(safe("s", write_then_fail, write_then_wait), memory=USER))
        run = await engine.start(writer, {"customer": "ann"})
        await gate.reached()
        assert await engine.memory("user", "ann").akeys() == []
        gate.open()
        await run.result()
        assert await engine.memory("user", "ann").akeys() == ["second"]
        assert keys(await engine.memory("user", "ann").asearch("lost kept")) == ["second"]


async def test_a_cancelled_attempt_writes_nothing(db):
    gate = Gate()

    async def write(_):
        await user().aput("k", 1)
        await gate(None)

    async with cs.Engine(db) as engine:
        run = await engine.start(flow(a=call(safe("s", write), memory=USER)), {"customer": "ann"})
        await gate.reached()
        await run.cancel()
        await gate.interrupted.wait()
    async with cs.Engine(db) as engine:
        assert await engine.memory("user", "ann").akeys() == []


async def test_reads_see_the_attempts_own_writes(db):
    @cs.step
    def edit() -> list:
        user().delete("gone")
        user().put("changed", "blue tea")
        user().put("new", "draft")
        user().put("new", "green tea")
        found = [keys(user().search(query)) for query in ("green", "blue", "draft")]
        return [user().get("gone", "absent"), user().get("new"), user().keys(), found]

    async with cs.Engine(db) as engine:
        ann = engine.memory("user", "ann")
        await ann.aput_many({"gone": "green hat", "changed": "green car", "same": "a green door in a long wall"})
        inside = await (
            await engine.start(flow("${a}", a={"call": edit, "memory": USER}), {"customer": "ann"})
        ).result()
        found = [keys(await ann.asearch(query)) for query in ("green", "blue", "draft")]
        assert found == [["new", "same"], ["changed"], []]
        assert inside == ["absent", "green tea", ["changed", "new", "same"], found]


async def test_concurrent_writers_of_one_key_leave_one_whole_entry(db):
    async def write(value):
        await user().aput("k", f"word{value} shared")
        await user().asearch("shared")

    many = flow(all={"map": list(range(40)), "do": call(safe("s", then=write), "${item}"), "memory": USER})
    async with cs.Engine(db) as engine:
        await (await engine.start(many, {"customer": "ann"})).result()
        ann = engine.memory("user", "ann")
        found = await ann.asearch(" ".join(f"word{n}" for n in range(40)), limit=50)
        assert [entry.value for entry in found] == [await ann.aget("k")]
        await ann.adelete("k")
        left = "select (select count(*) from memories), (select count(*) from memory_terms)"
        assert await engine.runtime.read(lambda store: store.db.query(left)) == [(0, 0)]


async def test_no_value_spells_another_namespace(db):
    nested = flow("${a}", a={"call": count_visit, "memory": {"user": "user:${input.team}:${input.name}"}})
    pairs = [("a:b", "c"), ("a", "b:c"), ("a%3Ab", "c"), ("A:b", "c"), ("a:b ", "c"), ("%", "_"), ("' or ''='", "?")]
    async with cs.Engine(db) as engine:
        for team, name in pairs:
            assert await (await engine.start(nested, {"team": team, "name": name})).result() == 1
        assert await engine.memory("user", "a", "b", "c").asearch("visits") == []


@pytest.mark.parametrize("customer", [None, "", ["a"], True, "a\0b", "x" * 500])
async def test_a_missing_or_odd_id_never_becomes_a_shared_namespace(sqlite_url, customer):
    step = safe("s")
    async with cs.Engine(sqlite_url) as engine:
        view = await ended(await engine.start(flow(a=call(step, memory=USER)), {"customer": customer}))
    assert view.state == "FAILED" and "memory namespace" in view.error["message"]
    assert step.calls == []


async def test_a_declaration_reaches_the_tasks_below_and_no_others(sqlite_url):
    names = safe("names", then=lambda _: {name: each.namespace for name, each in cs.context().memory.items()})
    inner = flow("${a}", name="inner", a=call(names, memory={"notes": "flow"}))
    block = {
        "memory": USER | {"notes": "flow"},
        "nodes": {"plain": call(names), "sub": {"flow": "inner"}},
        "output": ["${plain}", "${sub}"],
    }
    outer = flow(["${block}", "${beside}"], name="outer", flows=[inner], block=block, beside=call(names))
    async with cs.Engine(sqlite_url) as engine:
        (plain, sub), beside = await (await engine.start(outer, {"customer": "ann"})).result()
    assert plain == {"user": "user:ann", "notes": "flow:outer"}
    assert sub == {"user": "user:ann", "notes": "flow:inner"}
    assert beside == {}


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda _: cs.context().memory["usr"], "has no memory 'usr'. Did you mean 'user'?"),
        (lambda _: user().get("k"), "await memory.aget"),
        (lambda _: user().aput("", 1), "A memory key is 1 to 200"),
        (lambda _: user().aput("k", float("nan")), "cannot be stored"),
        (lambda _: user().aput("k", "x" * 70_000), "over 64 KiB"),
        (lambda _: user().asearch("x", 0), "A limit is"),
    ],
)
async def test_misuse_is_explained(sqlite_url, use, message):
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(flow(a=call(scripted("s", use), memory=USER)), {"customer": "ann"})
        assert message in (await ended(run)).error["message"]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("${input.id}", "a namespace is a fixed name"),
        ("user-${input.id}", "a namespace is a fixed name"),
        ("user:${input.id}${input.id}", "a namespace is a fixed name"),
        ("user::x", "a namespace is a fixed name"),
        ("user:${input.id", "closing"),
        ("user:${input.idd}", "idd"),
        ("user:${input.maybe}", "does not fit a namespace"),
        (3, "expected text"),
    ],
)
def test_the_checker_refuses_a_namespace_that_could_be_ambiguous(written, message):
    with pytest.raises(cs.FlowError, match=message):
        flow(top={"input": {"id": "str", "maybe": "str | None"}}, a=call(safe("s"), memory={"user": written}))


async def test_the_builder_declares_memory_from_an_earlier_result(sqlite_url):
    @cs.step
    def identify(mail: str) -> str:
        return mail.lower()

    @cs.flow
    def visit(mail: str) -> int:
        return count_visit.options(memory={"user": cs.format("user:{}", identify(mail))})()

    async with cs.Engine(sqlite_url) as engine:
        assert [await (await engine.start(visit, {"mail": mail})).result() for mail in ("A@x", "a@x")] == [1, 2]
        with pytest.raises(cs.Refused, match="each part"):
            engine.memory("user:a@x")


async def test_the_ready_made_steps(db):
    notes = {
        "tea": {"call": tools.remember, "with": {"key": "drink", "text": "喜欢绿茶"}},
        "old": {"call": tools.forget, "with": {"key": "old"}},
        "found": {"call": tools.recall, "with": {"query": "绿茶"}, "after": ["tea", "old"]},
    }
    whole = flow("${all}", all={"nodes": notes, "output": "${[each.value for each in found]}", "memory": USER})
    async with cs.Engine(db) as engine:
        await asyncio.to_thread(engine.memory("user", "ann").put, "old", "不喝绿茶")
        assert await (await engine.start(whole, {"customer": "ann"})).result() == ["喜欢绿茶"]


def test_a_model_cannot_choose_a_tools_namespace():
    tool = {"call": tools.recall, "memory": {"user": "user:${args.query}"}}
    with pytest.raises(cs.FlowError, match="chosen by a model"):
        flow(a={"agent": {"instructions": "Help.", "tools": {"recall": tool}}})
