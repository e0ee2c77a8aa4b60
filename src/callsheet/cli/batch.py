"""Driving one run for each line of a file."""

from __future__ import annotations

import asyncio
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from callsheet.cli.report import outcome_lines
from callsheet.cli.session import Session
from callsheet.cli.starting import Line, start_missing
from callsheet.cli.statuses import DONE, INTERRUPTED, status_of
from callsheet.cli.terminal import counted, one_line
from callsheet.cli.tree import tally
from callsheet.engine import Engine
from callsheet.errors import Refused
from callsheet.flow.definition import Definition
from callsheet.operations.overview import Overview, RunHead
from callsheet.states import BLOCKED, FAILED, FINISHED, SUCCEEDED

MOST_EXAMPLES = 3
VIEWS_PER_READ = 32
PLAIN_PROGRESS_SECONDS = 2.0


async def run_lines(session: Session, flow: Definition, lines: list[Line], priority: int, user: str | None) -> int:
    async with session.worker([flow], only=[line.id for line in lines]) as engine:
        lines = await _without_deleted(session, engine, lines)
        others = await of_other_versions(engine, flow, [line.id for line in lines])
        if others and sum(head.state in FINISHED for head in others) == len(lines):
            raise Refused(
                f"Nothing was run: every line has ended under another version of flow '{flow.name}'. "
                "To run them all again, with their effects, add --id NAME with a new name. "
                "For the earlier results, use start --json in place of run."
            )
        _note_versions(session, flow, others)
        _announce(session, lines, await start_missing(engine, flow, lines, priority, user))
        states = await _settle(session, engine, lines)
        if session.json:
            await _answer_each(session, engine, flow, lines)
        aside = f" ({len(others):,} under another version)" if others else ""
        session.say(f"{counted(len(lines), 'run')}: {tally(states)}{aside}")
        for state in sorted(set(states) - {SUCCEEDED}):
            troubled = [line for line, reached in zip(lines, states, strict=True) if reached == state]
            await _explain(session, engine, flow, state, troubled)
        return status_of(states)
    session.note("Repeat the command to continue.")
    return INTERRUPTED


async def start_lines(session: Session, flow: Definition, lines: list[Line], priority: int, user: str | None) -> int:
    async with session.client(create=True) as engine:
        lines = await _without_deleted(session, engine, lines)
        _note_versions(session, flow, await of_other_versions(engine, flow, [line.id for line in lines]))
        _announce(session, lines, await start_missing(engine, flow, lines, priority, user))
        if session.json:
            await _answer_each(session, engine, flow, lines)
        else:
            session.say(*(line.id for line in lines))
    return DONE


async def _without_deleted(session: Session, engine: Engine, lines: list[Line]) -> list[Line]:
    if deleted := await Overview(engine).deleted([line.id for line in lines]):
        session.note(f"Left out {counted(len(deleted), 'line')} whose runs had ended and have been deleted.")
    return [line for line in lines if line.id not in deleted]


async def of_other_versions(engine: Engine, flow: Definition, ids: list[str]) -> list[RunHead]:
    heads = await Overview(engine).heads(ids)
    return [head for head in heads.values() if head.flow == flow.name and head.flow_hash != flow.hash]


def _note_versions(session: Session, flow: Definition, others: list[RunHead]) -> None:
    if others:
        session.note(
            f"{counted(len(others), 'run')} began under another version of flow '{flow.name}', and will keep it: "
            "their results are that version's."
        )


def _announce(session: Session, lines: list[Line], new: int) -> None:
    known = f" {len(lines) - new:,} had been started before; --id NAME would run them afresh as another batch."
    session.note(f"Started {counted(new, 'run')}.{known if new < len(lines) else ''}")


async def _settle(session: Session, engine: Engine, lines: list[Line]) -> list[str]:
    counts: Counter[str] = Counter()

    async def settle(id: str) -> str:
        state = await engine.run(id).wait()
        counts[state] += 1
        return state

    everything = asyncio.gather(*(settle(line.id) for line in lines))
    try:
        with _bar(len(lines)) if sys.stderr.isatty() else _plain_progress(session, len(lines)) as draw:
            while not everything.done():
                await asyncio.wait([everything], timeout=0.1)
                draw(counts.total(), tally(counts.elements()))
        return everything.result()
    finally:
        everything.cancel()
        await asyncio.gather(everything, return_exceptions=True)


async def _answer_each(session: Session, engine: Engine, flow: Definition, lines: list[Line]) -> None:
    for first in range(0, len(lines), VIEWS_PER_READ):
        page = lines[first : first + VIEWS_PER_READ]
        for line, view in zip(page, await Overview(engine).views([line.id for line in page]), strict=True):
            session.answer(
                {"line": line.number, "other_version": view.version != flow.hash, **session.localize(view).to_json()}
            )


async def _explain(session: Session, engine: Engine, flow: Definition, state: str, lines: list[Line]) -> None:
    session.say("")
    for line in lines[:MOST_EXAMPLES]:
        view = session.localize(await engine.run(line.id).show())
        if state == FAILED and line is lines[0]:
            session.say(f"Line {line.number}, run {line.id}:", *outcome_lines(session, view))
            continue
        session.say(f"Line {line.number}, run {line.id}: {one_line(view.status)}")
        if view.waiting and view.waiting[0].command:
            session.say(f"  {view.waiting[0].command}")
    if len(lines) > MOST_EXAMPLES:
        command = shlex.join(["callsheet", "ls", "--flow", flow.name, "--state", state])
        session.say(f"And {len(lines) - MOST_EXAMPLES:,} more: {session.suggest(command)}")
    if state == BLOCKED:
        session.say("Once they are moved on, repeat this command to continue them.")


@contextmanager
def _bar(total: int) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    parts = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    with Progress(*parts, console=Console(stderr=True), auto_refresh=False, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, words: bar.update(task, completed=done, description=words, refresh=True)


@contextmanager
def _plain_progress(session: Session, total: int) -> Iterator[Callable[[int, str], None]]:
    told, told_at = 0, time.monotonic()

    def draw(done: int, words: str) -> None:
        nonlocal told, told_at
        if told < done < total and time.monotonic() - told_at >= PLAIN_PROGRESS_SECONDS:
            told, told_at = done, time.monotonic()
            session.note(f"{done:,}/{total:,}: {words}")

    yield draw
