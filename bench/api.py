"""Starts and signals a second over HTTP, and list pages among many runs: python -m bench.api"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from callsheet.store import listing
from callsheet.store.connect import connect

FLOW = "flow: f\nnodes: {a: {wait: go}}\noutput: ${a}"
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


def writes(folder, count, connections):
    (folder / "flow.yaml").write_text(FLOW)
    command = [sys.executable, "-m", "callsheet", "serve", "flow.yaml", "--port=0", "--json", "--db=sqlite:///api.db"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            said = json.loads(server.stdout.readline())
            starts = [("/api/runs", {"flow": "f", "id": f"r{n}"}) for n in range(count)]
            signals = [(f"/api/runs/r{n}/signal", {"event": "go", "data": n}) for n in range(count)]
            for name, requests in ("starts", starts), ("signals", signals):
                print(f"{name}: {asyncio.run(per_second(said, requests, connections)):,} a second")
        finally:
            server.terminate()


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
            print(f"page, {name}: {1000 * statistics.median(times):.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--runs", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        writes(Path(folder), options.requests, options.connections)
        pages(Path(folder), options.runs)
