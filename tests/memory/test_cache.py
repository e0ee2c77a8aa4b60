import pytest

import callsheet as cs
from callsheet.store import cache
from tests.support.flows import Clock, call, flow, reaches, safe, scripted, values
from tests.support.model_server import ModelServer
from tests.support.scripted_server import ScriptedServer


async def result(engine, definition, input=None):
    return await (await engine.start(definition, input)).result()


async def test_a_result_is_reused_until_it_expires(db):
    clock, step = Clock(), safe("s", "first", "other", "second")
    cached = flow("${a}", a=call(step, "${input}", cache="1h"))
    async with cs.Engine(db, clock=clock) as engine:
        await (await engine.start(cached, "x", id="origin")).result()
        hit = await engine.start(cached, "x")
        assert [await hit.result(), await result(engine, cached, "y")] == ["first", "other"]
        assert [note.text for note in (await hit.show()).notes] == [
            "Not run: it reused the cached result of run origin"
        ]
        clock.skip(3500)
        assert await result(engine, cached, "x") == "first"
        clock.skip(101)
        assert await result(engine, cached, "x") == "second"


async def test_other_code_or_another_flow_under_the_same_name_shares_nothing(sqlite_url):
    def one() -> int:
        return 1

    def two() -> int:
        return 2

    for expected, fn in enumerate((one, two), 1):
        async with cs.Engine(sqlite_url) as engine:
            step = cs.step(fn, name="s", idempotent=True)
            assert await result(engine, flow("${a}", a={"call": step, "cache": "1h"})) == expected
    async with cs.Engine(sqlite_url) as engine:
        for name in ("f", "g"):
            assert await result(engine, flow("${a}", name=name, a=call(safe("s", name), cache="1h"))) == name


async def test_customers_share_no_result_and_a_write_is_never_skipped(db):
    reader = safe("read", then=lambda _: cs.context().memory["user"].namespace)
    writer = safe("write", then=lambda _: cs.context().memory["user"].aput("k", 1))
    keys = {"cache": "1h", "memory": {"user": "user:${input}"}}
    both = flow("${a}", a=call(reader, **keys), b=call(writer, **keys))
    async with cs.Engine(db) as engine:
        assert [await result(engine, both, who) for who in "aba"] == ["user:a", "user:b", "user:a"]
    assert (len(reader.calls), len(writer.calls)) == (2, 3)


async def test_a_failure_is_not_kept_and_a_retry_does_the_work_again(sqlite_url):
    step = safe("s", cs.Permanent("no"), "other run", "retried")
    cached = flow("${a}", a=call(step, cache="1h"))
    async with cs.Engine(sqlite_url) as engine:
        failed = await engine.start(cached)
        await reaches(failed, "a", "FAILED")
        assert await result(engine, cached) == "other run"
        await failed.retry()
        assert [await failed.result(), await result(engine, cached)] == ["retried", "retried"]


async def test_an_agents_hit_costs_nothing_and_any_change_misses(sqlite_url):
    async def ask(instructions="Greet.", model=None, **keys):
        config = cs.Config.parse({"models": {"default": server.model_config(**model or {})}})
        node = {"agent": {"instructions": instructions, **keys}, "cache": "1h"}
        async with cs.Engine(sqlite_url, config=config) as engine:
            run = await engine.start(flow("${a}", a=node))
            return await run.result(), (await run.show()).usage.model_calls

    with ModelServer(*"abcd") as server:
        assert [await ask(), await ask()] == [("a", 1), ("a", 0)]
        assert await ask("Wave.") == ("b", 1)
        assert await ask(model={"model": "larger"}) == ("c", 1)
        assert await ask(max_output_tokens=50) == ("d", 1)


async def test_a_request_under_other_credentials_misses(sqlite_url):
    fetch, seen = flow("${a}", a={"http": {"resource": "api", "path": "/me"}, "cache": "1h"}), []
    with ScriptedServer({"n": 1}, {"n": 2}) as server:
        for tenant in "aab":
            config = cs.Config.parse({"resources": {"api": {"base_url": server.url, "headers": {"Tenant": tenant}}}})
            async with cs.Engine(sqlite_url, config=config) as engine:
                seen.append((await result(engine, fetch))["n"])
    assert seen == [1, 1, 2]


async def test_each_miss_clears_a_bounded_number_of_expired_rows(db, monkeypatch):
    monkeypatch.setattr(cache, "MOST_CLEARED", 4)
    clock, step = Clock(), safe("s")
    cached = flow(all={"map": "${input}", "do": call(step, "${item}", cache="1m")})
    async with cs.Engine(db, clock=clock) as engine:
        await result(engine, cached, list(range(10)))
        clock.skip(61)
        for value, rows in (("a", 7), ("b", 4), ("c", 3)):
            await result(engine, cached, [value])
            assert await engine.runtime.read(lambda store: store.db.query("select count(*) from cached_results")) == [
                (rows,)
            ]
    assert len(values(step)) == 13


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (call(scripted("send"), cache="1h"), "unsafe to repeat"),
        ({"http": {"resource": "api", "method": "POST", "path": "/"}, "cache": "1h"}, "unsafe to repeat"),
        ({"agent": {"instructions": "Go.", "tools": [safe("s")]}, "cache": "1h"}, "Cache its tools"),
        (call(safe("s"), compensate=call(safe("undo"), cache="1h")), "undo nothing"),
        ({"set": 1, "cache": "1h"}, "no effect on 'set'"),
        (call(safe("s"), cache=0), "longer than zero"),
    ],
)
def test_the_checker_refuses_a_cache_that_would_leave_work_out(node, message):
    with pytest.raises(cs.FlowError, match=message):
        flow(a=node)
