"""`callsheet executor` in real processes, which are killed and frozen."""

import os
import signal
import subprocess
import sys

import pytest

import callsheet as cs
from callsheet.store.workers import WorkerStore
from tests.support.flows import reasons, until

STEPS = """
import os, signal
import callsheet as cs

def act(name, signum):
    with open("journal", "a") as journal:
        journal.write(name + " ")
    if os.environ.get("FATAL"):
        os.kill(os.getpid(), signum)
    return name

@cs.step(idempotent=True)
async def read(signum: int) -> str:
    return act("read", signum)

@cs.step
async def write(signum: int) -> str:
    return act("write", signum)
"""
FLOW = """
flow: f
modules: [lost_steps]
input: {{signum: int}}
nodes:
  a: {{call: {step}, with: {{signum: "${{input.signum}}"}}, queue: q}}
output: ${{a}}
"""


@pytest.fixture
def project(fleet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lost_steps.py").write_text(STEPS)
    (tmp_path / "callsheet.toml").write_text(f'db = "{fleet.db}"\nbroker = "{fleet.broker}"\n')
    processes = []

    def begin(step):
        (tmp_path / "flow.yaml").write_text(FLOW.format(step=step))
        command = [sys.executable, "-m", "callsheet", "executor", "flow.yaml", "--queue", "q"]
        processes.append(subprocess.Popen(command, env=os.environ | {"FATAL": "1"}))
        return cs.load("flow.yaml"), processes[-1]

    yield begin
    sys.modules.pop("lost_steps", None)
    for process in processes:
        process.kill()
        process.wait()


async def test_idempotent_work_of_a_dead_executor_runs_again(fleet, project, tmp_path):
    f, process = project("read")
    async with fleet.worker(f) as worker:
        run = await worker.start(f, {"signum": int(signal.SIGKILL)})
        await until(run, lambda view: process.poll() is not None and reasons(view) == {"a": "queue"})
        async with fleet.executor(f):
            assert await run.result() == "read"
    assert (tmp_path / "journal").read_text() == "read read "


async def test_unsafe_work_of_a_dead_executor_is_unknown(fleet, project, tmp_path):
    f, _ = project("write")
    async with fleet.worker(f) as worker:
        run = await worker.start(f, {"signum": int(signal.SIGKILL)})
        assert reasons(await run.settled()) == {"a": "unknown"}
    assert (tmp_path / "journal").read_text() == "write "


async def test_the_late_result_of_a_silent_executor_settles_the_doubt(fleet, project, tmp_path):
    f, process = project("write")
    async with fleet.worker(f) as worker:
        run = await worker.start(f, {"signum": int(signal.SIGSTOP)})
        await until(run, lambda view: (tmp_path / "journal").exists() and (tmp_path / "journal").read_text())
        [silent] = [
            row.id for row in await worker.runtime.read(lambda store: WorkerStore(store.db).present()) if row.post
        ]
        with worker.runtime.services._pool.transaction(write=True) as db:  # in place of waiting for its lease
            WorkerStore(db).retire(left=[silent], lease=1e9, now=0.0)
        worker.runtime.scheduler.look_for_work()
        assert reasons(await run.settled()) == {"a": "unknown"}
        process.send_signal(signal.SIGCONT)
        await until(run, lambda view: view.state == "SUCCEEDED")
    assert (tmp_path / "journal").read_text() == "write "
