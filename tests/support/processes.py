"""Workers in processes of their own, for tests in which a kill is the point.

Their steps write to a journal file, which outlives them.
"""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil

import callsheet as cs
from callsheet.flow.define import define
from callsheet.runtime.scheduling.committer import Committer
from callsheet.store.runs import RunStore


def _die():
    psutil.Process().kill()


async def _act(value):
    context = cs.context()
    settings = context.deps
    with open(settings["journal"], "a", encoding="utf-8") as journal:
        journal.write(json.dumps([context.run_id, value, context.request_id]) + "\n")
    if value in settings.get("die_in", ()):
        _die()
    if value in settings.get("hang_in", ()):
        await asyncio.Event().wait()
    return value


@cs.step(idempotent=True)
async def read(value: Any) -> Any:
    return await _act(value)


@cs.step
async def write(value: Any) -> Any:
    return await _act(value)


async def _find_in_journal(value):
    context = cs.context()
    return value if value in _entries(context.deps["journal"], context.run_id) else None


@cs.step(check=_find_in_journal)
async def checked_write(value: Any) -> Any:
    return await _act(value)


@cs.step(idempotent=True)
async def broken(value: Any) -> Any:
    await _act(value)
    raise cs.Permanent("broken")


STEPS = {step.name: step for step in (read, write, checked_write, broken)}


def _entries(journal, run):
    lines = Path(journal).read_text(encoding="utf-8").splitlines()
    return [value for id, value, _ in map(json.loads, lines) if run in (None, id)]


def does(step, value, **keys):
    return {"call": step, "with": {"value": value}} | keys


class Workers:
    """One flow on one database, and the processes that a test has started for it."""

    def __init__(self, db, folder):
        self.db = db
        self._journal = folder / "journal"
        self._journal.touch()
        self._processes = []

    def define(self, output=None, **nodes):
        self._document = {"flow": "f", "nodes": nodes, "output": output}
        self.flow = define(self._document, steps=STEPS)

    def engine(self, **options):
        """An engine in the test's own process."""
        return cs.Engine(self.db, flows=[self.flow], deps={"journal": str(self._journal)}, **options)

    def spawn(self, start=None, **settings):
        """A worker that starts the runs in `start` (id to input), and leaves once they have settled.

        Settings: `die_in` and `hang_in` (values of steps), `die_before_commit` and `die_after_commit` (a count),
        `die_after_start`, `only`.
        """
        settings |= {"db": self.db, "document": self._document, "journal": str(self._journal), "start": start or {}}
        process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
        )
        self._processes.append(process)
        with process.stdin:
            process.stdin.write(json.dumps(settings).encode())
        return process

    async def exit_of(self, process):
        """Its exit status, once it has left without a complaint."""
        assert (await asyncio.to_thread(process.stderr.read)).decode() == ""
        return await asyncio.to_thread(process.wait)

    async def crash(self, start=None, **settings):
        assert await self.exit_of(self.spawn(start, **settings)) != 0

    async def kill_once_journalled(self, process, *values):
        deadline = time.monotonic() + 60
        while not all(value in self.journal() for value in values):
            assert process.poll() is None and time.monotonic() < deadline
            await asyncio.sleep(0.01)
        process.kill()
        await self.exit_of(process)

    def journal(self, run=None):
        return _entries(self._journal, run)

    def request_ids(self):
        return [json.loads(line)[2] for line in self._journal.read_text(encoding="utf-8").splitlines()]

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
            process.stderr.close()


def _die_around_commit(before, after):
    write, settle, count = RunStore.write_if_unchanged, Committer.settle, 0

    def counted_write(*args, **kwargs):
        nonlocal count
        count += 1
        if count == before:
            _die()
        return write(*args, **kwargs)

    def fatal_settle(*args):
        if count == after:
            _die()
        settle(*args)

    RunStore.write_if_unchanged, Committer.settle = counted_write, fatal_settle


async def _work(settings):
    flow = define(settings["document"], steps=STEPS)
    _die_around_commit(settings.get("die_before_commit"), settings.get("die_after_commit"))
    async with cs.Engine(settings["db"], flows=[flow], deps=settings, only=settings.get("only")) as engine:
        runs = [await engine.start(flow, input, id=id) for id, input in settings["start"].items()]
        if settings.get("die_after_start"):
            _die()
        await asyncio.gather(*(run.wait() for run in runs))


if __name__ == "__main__":
    asyncio.run(_work(json.load(sys.stdin)))
