"""Builds the stored database of the newest schema version: python -m tests.keeping.make_stored

`--replace` builds it again, which is right only until that version is released.
"""

import asyncio
import hashlib
import json
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import apsw

import callsheet as cs
from callsheet.operations.backup import back_up
from callsheet.store.schema import MIGRATIONS
from tests.keeping.stored_flows import Flows, answer
from tests.support.flows import reaches
from tests.support.model_server import ModelServer

STORED = Path(__file__).with_name("stored")
MOST_BYTES = 300_000
_PROSE = ("status", "waiting", "notes")  # worded afresh by each release


def fingerprint(folder):
    scripts = [(file.name, file.read_text(encoding="utf-8")) for file in sorted(folder.glob("*.sql"))]
    return hashlib.sha256(json.dumps(scripts).encode()).hexdigest()


async def snapshot(engine):
    runs = {}
    for summary in await engine.runs():
        run = engine.run(summary.id)
        view = await run.show()
        runs[run.id] = {key: value for key, value in view.to_json().items() if key not in _PROSE}
        runs[run.id]["waits"] = [[wait.task, wait.reason, wait.approvers] for wait in view.waiting]
        runs[run.id]["outputs"] = {task.path: task.output for task in (await run.show(at=view.seq)).tasks}
        runs[run.id]["events"] = [f"{e.seq} {e.task} {e.type} {e.target} {e.actor}" for e in await run.events()]
    audit = [record.to_json() for record in await engine.audit()]
    return {"runs": runs, "audit": audit, "memory": await engine.memory("user", "ann").aget("language")}


async def _fill(url, copy, config):
    flows = Flows(troubled=True)
    async with cs.Engine(url, config=config, grace=0) as engine:
        names = [name for name in flows.by_name if name != "unstarted"]
        runs = {name: await engine.start(flows.by_name[name], id=name) for name in names}
        for name in set(names) - {"timer", "map"}:
            await runs[name].wait()
        await reaches(runs["timer"], "nap", "BLOCKED")
        await flows.hang.reached()
        await runs["cancelled"].cancel(user="ann")
        await runs["approval"].approve("a", user="lead", comment="Fine by me")
        await runs["approval"].approve("a", user="ann")
        await runs["paused"].pause(user="ann")
        await runs["paused"].signal("go", "resumed")
        async with cs.Engine(url, config=config, worker=False) as client:
            await client.start(flows.by_name["unstarted"], id="unstarted")
        back_up(url, copy)  # with a step in flight, as a crash would leave it


async def make(target):
    with tempfile.TemporaryDirectory() as folder, ModelServer() as model:
        model.default = answer
        config = cs.Config.parse({"models": {"default": model.model_config()}})
        copy = Path(folder, "copy.db")
        with patch("callsheet.executors.failures._users_traceback", return_value=None):  # it names local paths
            await _fill(f"sqlite:///{folder}/live.db", copy, config)
        with closing(apsw.Connection(str(copy))) as db:
            db.execute("update workers set host = 'host', pid = 1, address = null, seen = 0")
            db.execute("pragma page_size = 1024; vacuum")
            db.execute("pragma user_version = 0; pragma journal_mode = wal").fetchall()  # it stands for no backup
        data = copy.read_bytes()
        async with cs.Engine(f"sqlite:///{copy}", config=cs.Config(), worker=False) as engine:
            record = {"migration": fingerprint(MIGRATIONS[-1]), "time": time.time(), "holds": await snapshot(engine)}
    assert len(data) < MOST_BYTES
    target.write_bytes(data)
    target.with_suffix(".json").write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    newest = STORED / f"v{len(MIGRATIONS)}.db"
    if newest.exists() and "--replace" not in sys.argv:
        sys.exit(f"{newest} exists. If its version has not been released, add --replace.")
    asyncio.run(make(newest))
    print(f"Wrote {newest} ({newest.stat().st_size:,} bytes) and its snapshot.")
