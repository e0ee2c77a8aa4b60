"""What an answer, a page of each list, and a small read beside an export cost on very large runs."""

import asyncio
import statistics
import time
from contextlib import asynccontextmanager

import httpx

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.stores import open_store
from bench.compare.trial import check
from bench.verdicts import Verdict, show
from callsheet.flow.define import define
from callsheet.server.serving import listen, serving, url_of

FEW = 100  # open waits
ANSWERS = 25  # of each kind
SCRAPES = 25  # in a row, beside small reads
MOST_RATIO = 2
PAGE_MS = 50
SMALL_READ_MS = 20
USER = "ann"
# Each looks at all the tasks of a run, or at all open ones, so it is no page and has no target.
WHOLES = ("console/run?id=pairs&whole=true", "console/run?id=reading&whole=true", "metrics")
ROWS = {"n": "int", "rows": "list[str]"}


@cs.step(idempotent=True)
async def work(n: int) -> int:
    cs.context().report_usage(model_calls=1, input_tokens=100, output_tokens=10, cost=0.001)
    if n % 1000 == 999:
        raise cs.Permanent("One in a thousand fails.")
    return n


@cs.step(idempotent=True)
async def refuse() -> int:
    raise cs.Permanent("The service is down.")


@cs.step(idempotent=True)
async def tell(run: str) -> None:
    """A channel."""


@cs.step
async def send(n: int) -> int:
    return n


def mapping(name, do, then=None, **options):
    each = {"map": "${range(input.n)}", "concurrency": 1_000_000, "do": do} | options
    nodes = {"first": {"call": "work", "with": {"n": 0}}, "m": each | {"after": ["first"]}}
    nodes |= {"then": then | {"after": ["m"]}} if then else {}
    steps = {"work": work, "refuse": refuse, "tell": tell, "send": send}
    input = ROWS if "map" in options else {"n": "int"}
    return define({"flow": name, "input": input, "nodes": nodes}, steps=steps)


ASK_THEN_READ = {
    "ok": {"approval": {"show": "${item}", "approvers": ["bo"]}},
    "then": {"set": "${input.n}", "after": ["ok"]},
}
READER = mapping("reader", {"nodes": ASK_THEN_READ}, map="${input.rows}")
PASS_ON = {"sub": {"flow": "reader", "with": {"n": "${input.n}", "rows": "${input.rows}"}}}
SEND_FEW = {"call": "send", "with": {"n": "${item}"}, "when": "${item % 1000 == 0}"}
PAIR = {"read": {"call": "work", "with": {"n": 0}}, "write": SEND_FEW}
FLOWS = [
    mapping("sending", {"call": "send", "with": {"n": "${item}"}}, concurrency=500, then={"wait": "go"}),
    mapping("pairs", {"nodes": PAIR}, concurrency=500, then={"call": "refuse"}),
    mapping("done", {"call": "work", "with": {"n": "${item}"}}, concurrency=500, min_success=0.9),
    mapping("asking", {"approval": {"show": "${item}", "approvers": [USER], "notify": ["tell"]}}),
    mapping("waiting", {"wait": "go"}),
    mapping("stuck", {"call": "refuse", "on_failure": "human"}),
    define({"flow": "reading", "input": ROWS, "nodes": PASS_ON}, steps={}, flows={"reader": READER}),
]


async def fill(engine, tasks):
    """`done` and `pairs` have that many tasks. Failures are slow to make, so they are fewer."""
    sizes = {"done": tasks, "asking": tasks // 2, "waiting": tasks // 2, "stuck": tasks // 5}
    sizes |= {"sending": tasks // 5, "pairs": tasks // 3}
    for flow, n in sizes.items():
        await (await engine.start(flow, {"n": n}, id=flow)).wait()
        # The notices stay queued, as behind a channel's rate limit.
        await engine.runtime.transact(lambda db: db.query("update notices set due = due + 86400"), write=True)
    await engine.run("sending").cancel()
    rows = [f"row number {n} of the input" for n in range(tasks // 2)]
    await (await engine.start("reading", {"n": len(rows), "rows": rows}, id="reading")).wait()
    await (await engine.run("done").fork("m[5]", id="forked")).wait()
    retried = await engine.start("waiting", {"n": tasks // 2}, id="retried")
    for command in (retried.cancel, retried.retry):
        await retried.wait()
        await command()
    await retried.wait()
    await engine.people.set_user(USER, roles=["admin", "approver"])


@asynccontextmanager
async def served(engine):
    headers = {"Authorization": f"Bearer {(await engine.people.add_token(USER)).token}"}
    with listen("127.0.0.1", 0) as listener:
        client = httpx.AsyncClient(base_url=url_of(listener), headers=headers, trust_env=False, timeout=600)
        async with serving(engine.asgi(), listener), client:
            yield client


async def ms(call):
    began = time.perf_counter()
    if isinstance(result := await call, httpx.Response):
        result.raise_for_status()
    return 1000 * (time.perf_counter() - began)


def answers(engine, client):
    asking, waiting, reading = map(engine.run, ("asking", "waiting", "reading"))
    return {
        "`approve`": lambda n: asking.approve(f"m[{n}]", user=USER),
        "`approve` of an item that reads a sub-flow's `input`": lambda n: reading.approve(f"sub.m[{n}].ok", user="bo"),
        "`POST approve`": lambda n: client.post("/api/runs/asking/approve", json={"task": f"m[{ANSWERS + n}]"}),
        "`POST nudge`": lambda n: client.post("/api/runs/asking/nudge", json={"task": f"m[{2 * ANSWERS + n}]"}),
        "`signal`": lambda n: waiting.signal("go"),
        "`POST signal`": lambda n: client.post("/api/runs/waiting/signal", json={"event": "go"}),
    }


async def lists(engine, client, tasks):
    """Each at its default size, from its start and from deep inside."""
    done, asking, stuck, forked, retried = map(engine.run, ("done", "asking", "stuck", "forked", "retried"))
    cancelled = (await engine.events(cs.EventFilter(run="retried", node=f"m[{tasks // 4}]", state="CANCELLED")))[0].seq
    middle, deep = (await done.show(folded=True)).seq // 2, tasks // 2 - 100
    halfway = (await done.events(middle, 1))[0].time
    record, blocked = (await engine.audit(run="asking", limit=deep))[-1], (await engine.blocked(limit=tasks // 6))[-1]
    approval = await asking.approval(f"m[{deep}]")

    def events(**filters):
        return lambda: engine.events(cs.EventFilter(**filters))

    calls = {
        "runs()": engine.runs,
        "events(limit=1)": lambda: done.events(limit=1),
        "events(after=, limit=1000)": lambda: done.events(middle, 1000),
        "events(after=), of an earlier round": lambda: retried.events(cancelled, 1000),
        "events of all runs": events(),
        "events of a run": events(run="done"),
        "events of a flow": events(flow="done"),
        "events, since": events(run="done", since=halfway),
        "events, until": events(run="done", until=halfway),
        "events, a common state": events(run="done", state="SUCCEEDED"),
        "events, a rare state": events(run="done", state="SKIPPED"),
        "events, a state that none has": events(run="done", state="CANCELLED"),
        "events, a common state, long ago": events(run="asking", state="READY"),
        "events, a common state that few have": events(run="asking", state="SUCCEEDED"),
        "events, a state of an earlier round": events(state="CANCELLED"),
        "events of a map's items": events(run="done", node="m[*]"),
        "events of one item": events(run="done", node="m[7]"),
        "events of one item that has waited long": events(run="retried", node="m[7]"),
        "events of the first node": events(run="done", node="first"),
        "events of a pattern that most events hold": events(node="f*"),
        "events of a few items": events(run="done", node="m[9999*]"),
        "events of a few scattered items": events(run="done", node="m[*7777]"),
        "events of a few scattered items, retried": events(run="retried", node="m[*7777]"),
        "events of many scattered items in a state, retried": events(run="retried", node="m[*777]", state="CANCELLED"),
        "events of a node that has none": events(run="done", node="m.none"),
        "items()": lambda: done.items("m"),
        "items(), last": lambda: done.items("m", offset=tasks - 50),
        "items(), succeeded, deep": lambda: done.items("m", state="SUCCEEDED", offset=deep),
        "items(), skipped": lambda: done.items("m", state="SKIPPED"),
        "items(), running": lambda: asking.items("m", state="RUNNING"),
        "items(), blocked, deep": lambda: asking.items("m", state="BLOCKED", offset=deep),
        "items(), blocked, halfway": lambda: asking.items("m", state="BLOCKED", offset=deep // 2),
        "items(), succeeded among blocked": lambda: asking.items("m", state="SUCCEEDED"),
        "items() of a fork": lambda: forked.items("m", offset=deep),
        "items() of a retried run": lambda: retried.items("m", offset=deep),
        "items() of a sub-flow, with their nodes": lambda: engine.run("reading").items("sub.m", offset=deep),
        "task(), with attempts and logs": lambda: done.task(f"m[{deep}]"),
        "task(), blocked": lambda: stuck.task("m[7]"),
        "inbox(user)": lambda: engine.inbox(USER),
        "inbox(user), empty": lambda: engine.inbox("nobody"),
        "inbox(user, after=)": lambda: engine.inbox(USER, after=approval),
        "inbox(None)": lambda: engine.inbox(None),
        "blocked(limit=1000)": lambda: engine.blocked(limit=1000),
        "blocked(after=)": lambda: engine.blocked(after=blocked, limit=1000),
        "blocked(flow=), empty": lambda: engine.blocked(flow="done", limit=1000),
        "blocked(task=)": lambda: engine.blocked(task="m[7]", limit=1000),
        "audit()": engine.audit,
        "audit(run=, after=)": lambda: engine.audit(run="asking", after=record),
        "audit(actor=)": lambda: engine.audit(actor=USER),
        "audit(flow=), empty": lambda: engine.audit(flow="done"),
        "notices": engine.notices.newest,
        "notices of a run": lambda: engine.notices.newest(run="asking"),
        "notices, failed": lambda: engine.notices.newest(state="failed"),
        "restored runs": lambda: engine.restored.runs(None),
        "show(folded=True)": lambda: done.show(folded=True),
        "show(folded=True), waiting": lambda: asking.show(folded=True),
        "show(folded=True), a fork": lambda: forked.show(folded=True),
        "show(folded=True), retried": lambda: retried.show(folded=True),
        "show(folded=True), failed with a few writes": lambda: engine.run("pairs").show(folded=True),
        "show(folded=True), cancelled with many writes": lambda: engine.run("sending").show(folded=True),
    }
    addresses = [
        *("api/runs", "api/runs/done/events?limit=1", f"api/runs/done/events?after={middle}"),
        *(f"api/runs/done/items?path=m&offset={deep}", "api/runs/done/task?path=m[7]", "api/runs/asking?folded=true"),
        *("api/runs/reading?folded=true", "api/runs/reading/task?path=sub.m[7].then"),
        *("api/runs?state=blocked", "api/runs?flow=done", "api/audit"),
        *("api/inbox", "api/approvals", "api/blocked", "api/audit?run=asking"),
        *("api/workers", "api/breakers", "api/schedules", "api/users", "api/groups", "api/tokens", "api/flows"),
        *("console/operations", "console/flows", "console/flow?name=done&view=versions", "console/bulk?command=cancel"),
        *("console/resolve?run=stuck&task=m[7]", "console/signal?run=waiting&task=m[199]"),
        *("console/runs", "console/inbox", f"console/approval?run=asking&task=m[{deep}]"),
        "console/blocked?flow=stuck&reason=human",
        *("console/run?id=done", "console/run?id=asking", "console/run?id=done&view=events"),
        *(f"console/run?id=done&task=m&offset={deep}", f"console/run?id=done&task=m[{deep}]"),
        *("console/run?id=forked&task=m", "console/run?id=retried&task=m"),
        *("console/run?id=sending", "console/run?id=pairs", "console/run?id=reading"),
        f"console/run?id=asking&task=m&state=BLOCKED&offset={deep // 2}",
    ]
    return calls | {f"GET /{address}": lambda address=address: client.get(address) for address in addresses}


async def beside(export, read):
    """The times of small reads, one after another, for as long as the export takes."""
    exporting, times = asyncio.ensure_future(export), []
    while not exporting.done():
        times.append(await ms(read()))
        await asyncio.sleep(0.02)
    await exporting
    return sorted(times)


async def download(client):
    async with client.stream("GET", "/api/runs/done/export") as response:
        async for _ in response.raise_for_status().aiter_raw():
            pass


async def scrape(client):
    for _ in range(SCRAPES):
        (await client.get("/metrics")).raise_for_status()


@asynccontextmanager
async def filled(store, tasks):
    with store.fresh() as db:
        async with cs.Engine(db, flows=FLOWS, config=cs.Config.parse({})) as engine:
            await fill(engine, tasks)
            async with served(engine) as client:
                yield engine, client


async def answer_verdicts(small, large, waits):
    """The two sizes take turns, so that the machine's moods meet both."""
    verdicts, kinds = [], [answers(*small), answers(*large)]
    for name in kinds[0]:
        turns = [[await ms(each[name](n)) for each in kinds] for n in range(ANSWERS)]
        few, many = map(statistics.median, zip(*turns, strict=True))
        what, figure = f"{name} at {FEW} and {waits:,} open waits", f"{few:.1f} and {many:.1f} ms: {many / few:.2f}x"
        verdicts.append(Verdict(what, figure, f"at most {MOST_RATIO}x", many <= MOST_RATIO * few))
    for engine, _ in (small, large):
        for run, answered in (("asking", 2 * ANSWERS), ("waiting", 2 * ANSWERS), ("reading", ANSWERS)):
            tasks = (await engine.run(run).show(folded=True)).tasks
            check([task.items["SUCCEEDED"] for task in tasks if task.items], [answered])
    return verdicts


async def export_verdicts(engine, client):
    verdicts = []
    for name, export, read in (
        ("`task()` beside `export()`", lambda: engine.export("done"), lambda: engine.run("done").task("m[7]")),
        ("`GET /api/runs` beside `GET export`", lambda: download(client), lambda: client.get("/api/runs")),
        ("`GET /api/runs` beside `GET /metrics`", lambda: scrape(client), lambda: client.get("/api/runs")),
    ):
        alone = statistics.median([await ms(read()) for _ in range(20)])
        times = await beside(export(), read)
        p50, p99 = times[len(times) // 2], times[len(times) * 99 // 100]
        figure = f"p50 {p50:.1f}, p99 {p99:.1f}, slowest {times[-1]:.1f} ms; alone {alone:.1f} ms"
        verdicts.append(Verdict(name, figure, f"p99 under {SMALL_READ_MS} ms", p99 < SMALL_READ_MS))
    return verdicts


async def measure(store, args):
    async with filled(store, args.tasks) as large:
        async with filled(store, 2 * FEW) as small:
            verdicts = await answer_verdicts(small, large, args.tasks // 2)
        for name, call in (await lists(*large, args.tasks)).items():
            took = statistics.median([await ms(call()) for _ in range(args.repeat)])
            verdicts.append(Verdict(f"`{name}`", f"{took:.1f} ms", f"under {PAGE_MS} ms", took < PAGE_MS))
        for address in WHOLES:
            took = statistics.median([await ms(large[1].get(address)) for _ in range(args.repeat)])
            verdicts.append(Verdict(f"`GET /{address}`", f"{took:.1f} ms"))
        return verdicts + await export_verdicts(*large)


def main():
    parser = arguments.parser("bench.pages", __doc__)
    parser.add_argument("--tasks", type=arguments.positive, default=100_000, help="default: 100,000")
    parser.add_argument("--repeat", type=arguments.positive, default=5, help="reads of each page (default: 5)")
    args = parser.parse_args()
    if args.tasks < 4 * FEW:
        parser.error(f"--tasks is at least {4 * FEW}")
    with open_store(args.store, args.url) as store:
        sizes = f"runs of {args.tasks:,} steps, and of up to half as many waits; medians of {args.repeat}"
        show(asyncio.run(measure(store, args)), report.conditions(store) | {"Figures": sizes}, args.json)


if __name__ == "__main__":
    main()
