import asyncio
import threading

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import callsheet as cs
from callsheet.executors.blocking import MOST_THREADS, off_loop
from callsheet.runtime.telemetry.observer import Observer
from callsheet.server.access import Principal
from callsheet.server.app import create_app
from callsheet.store.pool import SIZE
from callsheet.store.stats import StatsStore
from tests.support.flows import call, flow, safe, until


def total(text, name, **labels):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    found = [it.value for it in samples if it.name == f"callsheet_{name}" and labels.items() <= it.labels.items()]
    assert found, name
    return sum(found)


def spend(value):
    cs.context().report_usage(model_calls=1, input_tokens=10, output_tokens=2, cost=0.5)


async def test_a_workers_port_serves_the_numbers(db):
    config = cs.Config.parse({"resources": {"crm": {"concurrency": 1}}})
    async with cs.Engine(db, config=config, metrics_port=0) as engine, httpx.AsyncClient(trust_env=False) as http:
        await (await engine.start(flow(m={"map": [1, 2], "do": call(safe("s", cs.Transient("x"), then=spend))}))).wait()
        await (await engine.start(flow(name="gated", ok={"approval": {"show": 1}}))).wait()
        late = await engine.start(flow(name="late", a=call(safe("t", cs.Transient("x", retry_after=999)))))
        await until(late, lambda view: view.waiting)
        port = engine.runtime.telemetry.metrics_port
        text = (await http.get(f"http://127.0.0.1:{port}/metrics")).text
        with pytest.raises(cs.Refused, match="Choose another"):
            await cs.Engine(db, metrics_port=port).__aenter__()
    assert total(text, "queue_depth") == total(text, "queue_depth", flow="late") == 1
    assert total(text, "queue_delay_seconds_count", flow="f") == 3
    assert total(text, "runs", flow="gated", state="BLOCKED") == total(text, "tasks", reason="approval") == 1
    assert total(text, "runs_ended_total") == total(text, "runs_ended_total", flow="f", state="SUCCEEDED") == 1
    assert total(text, "retries_total") == total(text, "attempts_total", node="m[*]", outcome="failed") == 1
    assert (total(text, "tokens_total", direction="input"), total(text, "cost_total")) == (20, 1.0)
    assert total(text, "breaker", resource="crm", state="closed") == total(text, "workers") == 1


async def test_slow_scrapes_hold_up_no_other_use_of_the_database(sqlite_url, monkeypatch):
    arrived, release = threading.Semaphore(0), threading.Event()

    def held(_):
        release.wait(60)
        return []

    async with cs.Engine(sqlite_url) as engine:
        monkeypatch.setattr(Observer, "catch_up", lambda *_: arrived.release())
        monkeypatch.setattr(StatsStore, "open_tasks", held)
        engine.runtime.telemetry.enable_metrics()
        scrapes = asyncio.gather(*(off_loop(engine.runtime.telemetry.metrics_text) for _ in range(SIZE)))
        try:
            for _ in range(SIZE):
                assert await asyncio.to_thread(arrived.acquire, timeout=30)
            async with asyncio.timeout(30):
                assert await engine.runs() == [] == await engine.runtime.transact(lambda db: [], write=False)
        finally:
            release.set()
        assert all(b"callsheet_workers" in text for text in await scrapes)


async def test_scrapes_that_wait_their_turn_hold_up_no_other_request(sqlite_url, monkeypatch):
    arrived, release = asyncio.Semaphore(0), threading.Event()

    async def identify(request):
        arrived.release()
        return Principal("ana", {"viewer"})

    monkeypatch.setattr(StatsStore, "open_tasks", lambda _: release.wait(60) and [])
    async with cs.Engine(sqlite_url) as engine:
        transport = httpx.ASGITransport(create_app(engine, identify=identify))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
            scrapes = asyncio.gather(*(http.get("/metrics") for _ in range(MOST_THREADS)))
            try:
                async with asyncio.timeout(10):
                    for _ in range(MOST_THREADS):
                        await arrived.acquire()
                    assert (await http.get("/api/runs")).is_success
                    assert await off_loop(lambda: True)  # where `identify` runs, if it is no coroutine
            finally:
                release.set()
                replies = await scrapes
    assert all("callsheet_workers" in reply.text for reply in replies)


async def test_the_server_shows_metrics_to_viewers_only(sqlite_url):
    def identify(request):
        return Principal("ana", {role}) if (role := request.headers.get("x-role")) else None

    async with cs.Engine(sqlite_url) as engine:
        transport = httpx.ASGITransport(create_app(engine, identify=identify))
        await (await engine.start(flow(a=call(safe("s"))))).wait()
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
            asked = (http.get("/metrics", headers={"x-role": role}) for role in ("", "approver", "viewer"))
            replies = await asyncio.gather(*asked)
    assert [reply.status_code for reply in replies] == [401, 403, 200]
    assert total(replies[2].text, "attempts_total", outcome="succeeded") == 1


async def test_the_port_is_bound_on_loopback_or_on_the_given_host(sqlite_url):
    async with cs.Engine(sqlite_url, metrics_port=0) as first, httpx.AsyncClient(trust_env=False) as http:
        port = first.runtime.telemetry.metrics_port
        # The same port is free on another address only if each engine has bound just its own.
        async with cs.Engine(sqlite_url, metrics_port=port, metrics_host="127.0.0.2") as second:
            await (await second.start(flow(a=call(safe("s"))))).result()
            assert second.runtime.telemetry.metrics_url == f"http://127.0.0.2:{port}/metrics"
            assert total((await http.get(second.runtime.telemetry.metrics_url)).text, "runs_ended_total") == 1
            assert "runs_ended_total{" not in (await http.get(f"http://127.0.0.1:{port}/metrics")).text


@pytest.mark.parametrize("options", [{"metrics_host": "127.0.0.2"}, {"metrics_host": "", "metrics_port": 0}])
def test_half_a_metrics_address_is_refused(sqlite_url, options):
    with pytest.raises(cs.Refused, match="A metrics host"):
        cs.Engine(sqlite_url, **options)
