import asyncio
import json
import logging
import shutil
import subprocess
import sys
from contextlib import closing

import apsw
import pytest
from opentelemetry import trace

import callsheet as cs
from tests.keeping.make_stored import STORED
from tests.keeping.stored_flows import Flows
from tests.support.flows import call, flow, safe
from tests.support.model_server import Answer, ModelServer
from tests.support.processes import Workers, does
from tests.support.scripted_server import ScriptedServer, refusing_url

TRACE, CALLER = "ab" * 16, "cd" * 8


def exporting(receiver, models=None, **settings):
    return cs.Config.parse({"telemetry": {"endpoint": receiver.url, **settings}, "models": models or {}})


async def test_a_run_that_crosses_a_crash_an_approval_and_the_fleet_is_one_trace(
    db, redis_url, tmp_path, receiver, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    workers = Workers(db, tmp_path)
    workers.define(
        first=does("read", 1),
        fatal=does("read", 2, after=["first"]),
        ok={"approval": {"show": "${fatal}"}},
        send=does("write", 3, after=["ok"], queue="q"),
    )
    try:
        async with workers.engine(worker=False) as client:
            run = await client.start(workers.flow, id="r", traceparent=f"00-{TRACE}-{CALLER}-01")
            await workers.crash({"r": None}, die_in=[2])
            assert await workers.exit_of(workers.spawn({"r": None})) == 0
            await run.approve("ok", user="ana")
            async with workers.engine(broker=redis_url), workers.engine(broker=redis_url, queues=["q"]) as executor:
                await run.result()
                remote = executor.runtime.scheduler.runs.worker
            events = await run.events()
    finally:
        workers.close()
    assert [line.removeprefix("invoke_workflow f") for line in receiver.lineages(CALLER)] == [
        "",
        " > approval ok",
        " > call fatal",
        " > call fatal > attempt fatal",
        " > call fatal > attempt fatal",
        " > call first",
        " > call first > attempt first",
        " > call send",
        " > call send > attempt send",
    ]
    lost, again = receiver.named("attempt fatal")
    assert (lost.trace, lost.failed, lost.attributes["error.type"], again.failed) == (TRACE, True, "WorkerLost", False)
    assert receiver.named("approval ok")[0].attributes["callsheet.decided_by"] == "ana"
    assert receiver.named("attempt send")[0].attributes["callsheet.worker"] == remote
    spans = receiver.spans()
    assert len({span.attributes.get("callsheet.worker") for span in spans.values()} - {None}) == 3
    assert all(spans[event.span_id].parent == event.parent_span_id for event in events)
    assert {request.path for request in receiver.requests} == {"/v1/traces"}


async def test_a_steps_own_spans_and_records_belong_to_its_attempt(sqlite_url, receiver):
    tracer = trace.get_tracer("app")

    def work(name):
        with tracer.start_as_current_span(name):
            logging.getLogger("app").warning("hello")

    @cs.step
    def in_thread(value: int) -> None:
        work("threaded")

    steps = flow(a=call(safe("s", lambda _: work("awaited"))), b=call(in_thread, 1))
    async with cs.Engine(sqlite_url, config=exporting(receiver)) as engine:
        run = await engine.start(steps)
        await run.result()
        work("outside")
        (record,) = (await run.task("b")).logs
    assert {line for line in receiver.lineages() if line.count(">") == 3} == {
        "invoke_workflow f > call a > attempt a > awaited",
        "invoke_workflow f > call b > attempt b > threaded",
    }
    assert record.span_id == receiver.named("attempt b")[0].id


@pytest.mark.parametrize("content", [False, True])
async def test_model_and_tool_calls_follow_the_conventions(sqlite_url, receiver, content):
    lookup = safe("lookup", "private result")
    agent = {"agent": {"instructions": "private prompt", "tools": [lookup]}, "with": {"q": "private key-123456"}}
    with ModelServer(Answer(tool_calls=[("lookup", {"value": 1})]), "private answer") as model:
        models = {"default": model.model_config(api_key="key-123456", price={"input": 1, "output": 10})}
        async with cs.Engine(sqlite_url, config=exporting(receiver, models, content=content)) as engine:
            run = await engine.start(flow(draft=agent))
            await run.result()
            assert (await run.task("draft")).model == "scripted"
    assert {line.removeprefix("invoke_workflow f > invoke_agent draft > ") for line in receiver.lineages()} >= {
        "turn draft[*] > chat scripted",
        "execute_tool lookup > attempt draft.lookup:*",
    }
    chats = receiver.named("chat scripted")
    wanted = {"operation.name": "chat", "provider.name": "openai", "request.model": "scripted"}
    wanted |= {"usage.input_tokens": 100, "usage.output_tokens": 10}
    assert [{name: chat.attributes[f"gen_ai.{name}"] for name in wanted} for chat in chats] == [wanted] * 2
    assert [receiver.saw(f"private {what}") for what in ("prompt", "result", "answer")] == [content] * 3
    assert receiver.saw("private") == content and not receiver.saw("key-123456")
    if content:
        assert json.loads(chats[0].attributes["gen_ai.input.messages"])[0]["role"] == "user"


async def test_a_retried_run_stays_one_tree_and_keeps_messages_out(sqlite_url, receiver):
    async with cs.Engine(sqlite_url, config=exporting(receiver, headers={"x-team": "blue-team"})) as engine:
        run = await engine.start(flow(a=call(safe("s", cs.Permanent("private")))))
        assert await run.wait() == "FAILED"
        await run.retry()
        await run.result()
    assert len(receiver.lineages()) == len(receiver.received()) == 6
    assert [span.failed for span in receiver.named("invoke_workflow f")] == [True, False]
    assert not receiver.saw("private") and receiver.requests[0].headers["x-team"] == "blue-team"


async def test_a_large_map_loses_no_span(sqlite_url, receiver):
    async with cs.Engine(sqlite_url, config=exporting(receiver)) as engine:
        await (await engine.start(flow(m={"map": list(range(1500)), "do": call(safe("s"))}))).result()
    assert len(receiver.lineages()) == 3002


@pytest.mark.parametrize(
    "variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_TRACES_SAMPLER=always_off"]
)
async def test_the_standard_switches_turn_it_off(sqlite_url, receiver, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    async with cs.Engine(sqlite_url, config=exporting(receiver)) as engine:
        await (await engine.start(flow(a=call(safe("s"))))).result()
    assert receiver.requests == []


@pytest.mark.parametrize(
    ("sampler", "flags", "sampled"),
    [
        ("parentbased_always_on", "00", False),
        ("parentbased_always_on", "02", False),
        ("parentbased_always_off", "03", True),
        ("parentbased_always_off", None, False),
        ("always_on", "00", True),
        ("always_off", "01", False),
    ],
)
async def test_the_callers_sampling_flag_holds_in_another_process(db, receiver, monkeypatch, sampler, flags, sampled):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    look = safe("look", then=lambda _: trace.get_current_span().get_span_context().trace_flags.sampled)
    f = flow("${a}", a=call(look), b={"http": {"resource": "crm", "method": "GET", "path": "/"}})
    with ScriptedServer({}) as crm:
        config = cs.Config.parse({"telemetry": {"endpoint": receiver.url}, "resources": {"crm": {"base_url": crm.url}}})
        async with cs.Engine(db, config=config, worker=False) as client:
            await client.start(f, id="r", traceparent=flags and f"00-{TRACE}-{CALLER}-{flags}")
        async with cs.Engine(db, config=config, flows=[f]) as worker:
            assert await worker.run("r").result() is sampled
    assert len(receiver.spans()) == 5 * sampled
    assert crm.requests[0].headers["traceparent"].endswith(f"-0{sampled:d}")


@pytest.mark.parametrize(("flags", "sent"), [("00", "-00"), ("01", "-01"), (None, "-01")])
async def test_with_no_exporter_the_callers_flag_is_passed_on(sqlite_url, monkeypatch, flags, sent):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    f = flow(b={"http": {"resource": "crm", "method": "GET", "path": "/"}})
    with ScriptedServer({}) as crm:
        async with cs.Engine(
            sqlite_url, config=cs.Config.parse({"resources": {"crm": {"base_url": crm.url}}})
        ) as engine:
            await (await engine.start(f, traceparent=flags and f"00-{TRACE}-{CALLER}-{flags}")).result()
    assert crm.requests[0].headers["traceparent"].endswith(sent)


@pytest.mark.parametrize("sampler", ["parentbased_always_on", "parentbased_always_off"])
async def test_a_run_from_schema_1_has_no_flag_to_follow(tmp_path, receiver, monkeypatch, sampler):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    path = shutil.copy(STORED / "v1.db", tmp_path)
    with closing(apsw.Connection(path)) as old:
        old.execute("update runs set parent_span_id = ?", (CALLER,))
    flows = [Flows(troubled=False).by_name["signal"]]
    async with cs.Engine(f"sqlite:///{path}", config=exporting(receiver), flows=flows) as engine:
        await engine.run("signal").signal("go", "now")
        assert await engine.run("signal").result() == "now"
    assert any(span.parent == CALLER for span in receiver.spans().values()) == sampler.endswith("on")


@pytest.mark.parametrize(
    ("variable", "spans", "warning"),
    [
        ("OTEL_BSP_MAX_QUEUE_SIZE=256", 3, ""),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE=200000", 3, ""),
        ("OTEL_BSP_EXPORT_TIMEOUT=0", 3, ""),
        ("OTEL_BSP_MAX_QUEUE_SIZE=0", 3, "OTEL_BSP_MAX_QUEUE_SIZE is ignored"),
        ("OTEL_BSP_SCHEDULE_DELAY=-1", 3, "OTEL_BSP_SCHEDULE_DELAY is ignored"),
        ("OTEL_SPAN_EVENT_COUNT_LIMIT=many", 0, "No traces are sent: OTEL_SPAN_EVENT_COUNT_LIMIT"),
    ],
)
async def test_no_variable_stops_the_engine(sqlite_url, receiver, monkeypatch, caplog, variable, spans, warning):
    monkeypatch.setenv(*variable.split("="))
    async with cs.Engine(sqlite_url, config=exporting(receiver)) as engine:
        assert await (await engine.start(flow("${a}", a=call(safe("s"), 7)))).result() == 7
    assert len(receiver.spans()) == spans
    assert warning in caplog.text if warning else not caplog.text


async def test_a_receiver_that_is_down_fails_no_run(sqlite_url, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.1")
    with refusing_url() as url:
        async with cs.Engine(sqlite_url, config=cs.Config.parse({"telemetry": {"endpoint": url}})) as engine:
            assert await (await engine.start(flow("${a}", a=call(safe("s"), 7)))).result() == 7


async def test_with_nothing_configured_nothing_is_observed_or_imported(sqlite_url):
    program = f"""
import asyncio, sys, callsheet as cs
async def main():
    async with cs.Engine({sqlite_url!r}, config=cs.Config()) as engine:
        observers = [each for each in engine.runtime.scheduler.committer.observers if each != engine.notices.observe]
        print(observers, [m for m in sys.modules if m.startswith(("opentel", "prometheus"))])
asyncio.run(main())
"""
    assert await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", program], text=True) == "[] []\n"
