"""Scripted steps, small flows and ways to wait, for tests that drive a real engine."""

import asyncio
import inspect
import time
from dataclasses import dataclass
from typing import Any

import callsheet as cs
from callsheet.flow.define import define

QUICK = {"max": 2, "delay": 0.001}


@dataclass
class Seen:
    value: Any
    task: str
    attempt: int
    request_id: str
    violation: str | None


class Gate:
    """A scripted item that holds its attempt until `open`, and then does `then`."""

    def __init__(self, then=lambda value: value):
        self.then = then
        self.interrupted = asyncio.Event()
        self._entered = asyncio.Event()
        self._opened = asyncio.Event()

    async def reached(self):
        await asyncio.wait_for(self._entered.wait(), 30)

    def open(self):
        self._opened.set()

    async def __call__(self, value):
        self._entered.set()
        try:
            await self._opened.wait()
        except asyncio.CancelledError:
            self.interrupted.set()
            raise
        return await _perform(self.then, value)


async def _perform(item, value):
    if isinstance(item, BaseException):
        raise item
    result = item(value) if callable(item) else item
    return await result if inspect.isawaitable(result) else result


def scripted(name, *script, then=lambda value: value, returns=Any, **options):
    """A step whose attempts take the script's items in turn, and after that `then`. They are listed in `.calls`.

    An item is an exception to raise, a function of the step's `value`, or a result.
    """
    calls = []

    async def fn(value: Any = None) -> returns:
        context = cs.context()
        calls.append(Seen(value, context.task, context.attempt, context.command.request_id, context.violation))
        return await _perform(script[len(calls) - 1] if len(calls) <= len(script) else then, value)

    step = cs.step(fn, name=name, **options)
    step.calls = calls
    return step


def safe(name, *script, **options):
    return scripted(name, *script, idempotent=True, **options)


def values(step):
    return [seen.value for seen in step.calls]


def call(step, value=None, **keys):
    """A node for a step, which `flow` then finds in the document. It retries twice, at once."""
    return {"call": step, "with": {"value": value}, "retry": QUICK} | keys


def flow(output=None, *, name="f", flows=(), top=None, **nodes):
    steps = {}

    def named(part):
        if isinstance(part, cs.Step):
            steps[part.name] = part
            return part.name
        if isinstance(part, dict):
            return {key: named(item) for key, item in part.items()}
        return [named(item) for item in part] if isinstance(part, list) else part

    document = named({"flow": name, "nodes": nodes, "output": output} | (top or {}))
    return cs.Flow(define(document, steps=steps, flows={inner.name: inner for inner in flows}))


class Clock:
    """Real time, which a test can move forward."""

    def __init__(self):
        self.ahead = 0.0

    def __call__(self):
        return time.time() + self.ahead

    def skip(self, seconds, engine=None):
        self.ahead += seconds
        if engine is not None:
            engine.runtime.scheduler.look_for_work()


def states(view):
    return {task.path: task.state for task in view.tasks}


def reasons(view):
    return {waiting.task: waiting.reason for waiting in view.waiting}


async def until(run, holds):
    """The run's first view of which `holds` is true."""
    deadline = time.monotonic() + 30
    while not holds(view := await run.show()):
        assert time.monotonic() < deadline, f"{view.status} {states(view)}"
        await asyncio.sleep(0.005)
    return view


async def reaches(run, path, state):
    return await until(run, lambda view: states(view).get(path) == state)


async def ended(run):
    return await until(run, lambda view: view.state not in ("RUNNING", "BLOCKED"))


async def assert_log_gives_snapshot(run):
    """Guarantee 5, for a run that is at rest."""
    stored = await run.show()
    folded = await run.show(at=stored.seq)

    def facts(view):
        tasks = [task.to_json() | {"output": None} for task in view.tasks]
        return view.state, view.output, view.error, view.notes, view.usage, tasks

    assert facts(folded) == facts(stored)
