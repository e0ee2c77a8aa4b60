"""Shows a run on stderr while it is driven: a live tree at a terminal, and a line for each change elsewhere."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from callsheet.cli.terminal import write
from callsheet.cli.tree import Row, Tails, tree_lines, tree_rows
from callsheet.operations.handle import RunHandle
from callsheet.reading.readers import LARGE_RUN
from callsheet.reading.views import RunView
from callsheet.states import BLOCKED, CREATED, FAILED, READY, RUNNING, SUCCEEDED

SHORTEST_PAUSE = 0.1
LONGEST_QUIET_PAUSE = 1.0
SHARE_OF_TIME = 0.05  # reading a huge run is slow, and must not slow the run
_COLOURS = {SUCCEEDED: "green", FAILED: "red", BLOCKED: "yellow", RUNNING: "cyan"}

Draw = Callable[[list[Row]], None]


async def follow(run: RunHandle, *, keep: bool = True) -> RunView:
    """Returns once the run has ended or is BLOCKED. Without `keep`, nothing is left on the screen."""
    if not keep and not sys.stderr.isatty():
        return await run.settled()
    settled = asyncio.ensure_future(run.settled())
    try:
        with _live_tree(run, keep) if sys.stderr.isatty() else _plain_lines() as draw:
            pause, seen = SHORTEST_PAUSE, 0
            while not (await asyncio.wait([settled], timeout=pause))[0]:
                began = time.monotonic()
                view = await run.show(folded=seen > LARGE_RUN)
                draw(tree_rows(view))
                least = min(2 * pause, LONGEST_QUIET_PAUSE) if view.seq == seen else SHORTEST_PAUSE
                pause, seen = max(least, (time.monotonic() - began) / SHARE_OF_TIME), view.seq
            draw(tree_rows(settled.result()))
        return settled.result()
    finally:
        settled.cancel()


@contextmanager
def _plain_lines() -> Iterator[Draw]:
    told: dict[str, tuple[str, int, int]] = {}

    def draw(rows: list[Row]) -> None:
        for row in rows:
            task = row.task
            now = (task.state, task.attempts, task.round)
            is_news = task.state not in (CREATED, READY) or (task.state == READY and task.error is not None)
            if is_news and told.get(task.path) != now:
                told[task.path] = now
                write(sys.stderr, "  ".join(filter(None, row.cells(nested=False))))

    yield draw


@contextmanager
def _live_tree(run: RunHandle, keep: bool) -> Iterator[Draw]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    # Steps' prints are lifted above the tree only if they were bound for the terminal.
    lift = sys.stdout.isatty()
    shown: list[Row] = []
    tails = Tails()
    with Live(console=Console(stderr=True), auto_refresh=False, transient=not keep, redirect_stdout=lift) as live:

        def draw(rows: list[Row]) -> None:
            shown[:] = rows
            lines = [Text(line, no_wrap=True, overflow="ellipsis") for line in tree_lines(rows)]
            for line, row in zip(lines, rows, strict=True):
                line.highlight_words([row.task.state], _COLOURS.get(row.task.state, "dim"))
            lines += [Text(line, "dim") for line in tails.lines(rows)]
            live.update(Group(*lines), refresh=True)

        async def listen() -> None:
            drawn_at = 0.0
            async for token in run.stream():
                tails.add(token)
                if time.monotonic() - drawn_at >= SHORTEST_PAUSE:
                    draw(shown)
                    drawn_at = time.monotonic()

        listening = asyncio.ensure_future(listen())
        try:
            yield draw
        finally:
            listening.cancel()
