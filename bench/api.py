"""Starts and signals a second over HTTP, and list pages among many runs."""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bench.compare import arguments, report
from bench.compare.stores import SqliteFiles, open_store
from bench.compare.trial import check
from bench.verdicts import Verdict, show
from callsheet.store import listing
from callsheet.store.connect import connect
from callsheet.store.runs import RunStore

FLOW = "flow: f\nnodes: {a: {wait: go}}\noutput: ${a}"
LEAST_RATE = 1000
LARGE = "x" * 100_000
PAGES = {
    "all": {},
    "middle page": {"after": (5e5, "")},
    "rare flow": {"flow": "rare"},
    "rare state": {"state": "FAILED"},
    "rare flow, common state": {"flow": "rare", "state": "BLOCKED"},
    "id": {"id": "t77"},
}


async def per_second(said, requests, connections):
    """Raw sockets, since an HTTP client library would take more of the machine than the server does."""
    pending = iter(requests)

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", int(said["url"].rpartition(":")[2]))
        for key, (path, document) in enumerate(pending):
            body = json.dumps(document)
            writer.write(
                f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {said['token']}\r\n"
                f"Idempotency-Key: {key}\r\nContent-Type: application/json\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            reply = await reader.readuntil(b"}")
            assert reply.startswith(b"HTTP/1.1 20"), reply
        writer.close()

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(connections)))
    return round(len(requests) / (time.perf_counter() - began))


def writes(folder, db, count):
    (folder / "flow.yaml").write_text(FLOW)
    command = [sys.executable, "-m", "callsheet", "serve", "flow.yaml", "--port=0", "--json", f"--db={db}"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            said = json.loads(server.stdout.readline())
            yield from _start_and_signal(said, db, "64 connections", count, 64, "", LEAST_RATE)
            yield from _start_and_signal(said, db, "1 connection", count // 5, 1, "", None)
            yield from _start_and_signal(said, db, "64 connections, 100 kB each", count // 5, 64, LARGE, None)
        finally:
            server.terminate()


def _start_and_signal(said, db, how, count, connections, text, least):
    data = {f"r{connections}-{len(text)}-{n}": [n, text] for n in range(count)}
    starts = [("/api/runs", {"flow": "f", "id": id, "input": text}) for id in data]
    signals = [(f"/api/runs/{id}/signal", {"event": "go", "data": value}) for id, value in data.items()]
    for name, requests in ("Starts", starts), ("Signals that each finish a run", signals):
        rate = asyncio.run(per_second(said, requests, connections))
        target = (f"at least {least:,}", rate >= least) if least else ()
        yield Verdict(f"{name} over HTTP, {how}", f"{rate:,} a second", *target)
    with closing(connect(db)) as store:
        check({id: json.loads(output) for id, _, output in RunStore(store).statuses(data)}, data)


def pages(folder, runs):
    """The rows are made by SQL: one in five is BLOCKED, and the rare flow and state have 20 each."""
    with closing(connect(f"sqlite:///{folder / 'pages.db'}")) as db:
        db.query(
            "with recursive n(i) as (select 1 union all select i + 1 from n where i < ?) "
            "insert into runs (id, flow, flow_hash, trace_id, span_id, priority, input, created, updated, state, seq, "
            "version) select 'r' || i, iif(i <= 20, 'rare', 'f'), '', 't' || i, '', 0, '', i, i, "
            "case when i between 21 and 40 then 'FAILED' when i % 5 then 'SUCCEEDED' else 'BLOCKED' end, 1, 1 from n",
            runs,
        )
        for name, filters in PAGES.items():
            times = []
            for _ in range(5):
                began = time.perf_counter()
                assert listing.newest(db, listing.Wanted(**filters), 50)
                times.append(time.perf_counter() - began)
            yield Verdict(f"Query for a page among {runs:,} runs: {name}", f"{1000 * statistics.median(times):.1f} ms")


def main():
    parser = arguments.parser("bench.api", __doc__)
    parser.add_argument("--requests", type=arguments.positive, default=5000)
    parser.add_argument("--runs", type=arguments.positive, default=1_000_000, help="to list, on SQLite")
    args = parser.parse_args()
    with open_store(args.store, args.url) as store, store.fresh() as db, tempfile.TemporaryDirectory() as folder:
        facts = report.conditions(store)
        verdicts = list(writes(Path(folder), db, max(args.requests, 5)))
        if isinstance(store, SqliteFiles):
            verdicts += pages(Path(folder), args.runs)
    show(verdicts, facts, args.json)


if __name__ == "__main__":
    main()
