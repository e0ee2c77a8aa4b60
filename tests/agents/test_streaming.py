import asyncio
import contextlib
import io
import json
import threading

import pytest

import callsheet as cs
from callsheet.cli.following import follow
from callsheet.cli.tree import tree_lines, tree_rows
from tests.support.flows import QUICK, flow, safe
from tests.support.scripted_server import Reply


async def heard(run):
    return "".join([token.text async for token in run.stream()])


@pytest.mark.parametrize("listen", [lambda listening: listening, asyncio.ensure_future])
async def test_a_caller_who_streams_straight_after_start_misses_nothing(model, sqlite_url, config, listen):
    model.default = "One two three"
    greeting = flow(a={"agent": {"instructions": "Count."}})
    async with cs.Engine(sqlite_url, config=config) as engine:
        for _ in range(20):  # from the second run on, the model's client is ready at once
            assert await listen(heard(await engine.start(greeting))) == "One two three"


async def test_a_terminal_shows_tokens_as_text(model, sqlite_url, config, monkeypatch):
    seen = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "[red]" in text:
                seen.set()
            return super().write(text)

    monkeypatch.setenv("TERM", "xterm")
    model.then("[red]\x1b[2JHello there")
    hold = safe("hold", lambda _: asyncio.to_thread(seen.wait, 20))
    async with cs.Engine(sqlite_url, config=config) as engine:
        with contextlib.redirect_stderr(Terminal()) as terminal:
            await follow(await engine.start(flow(a={"agent": {"instructions": "Greet."}}, b={"call": hold})))
    assert "a: [red]\\u001b[2JHello" in terminal.getvalue()


async def test_the_tree_has_each_rounds_decision(model, finish):
    tasks = [{"name": f"n{n}", "call": "look"} for n in range(30)]
    model.then({"tasks": [{"name": "x", "call": "nobody"}]}, {"reason": "Look\nwidely.", "tasks": tasks}, {"done": 1})
    view = await finish(flow(a={"supervisor": {"instructions": "Go.", "team": [safe("look")]}}))
    lines = {line.split()[0]: line for line in tree_lines(tree_rows(view))}
    assert "refuse: " in lines["a[0]"] and "nobody" in lines["a[0]"]
    assert lines["a[1]"].endswith("assign 30: Look widely.") and lines["a[2]"].endswith("done")
    assert lines["a"].endswith("30 calls: 30 succeeded") and len(lines) == 14


def stream_without_usage(text, finish_reason):
    choice = {"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    chunk = {"id": "c", "created": 1, "model": "m", "object": "chat.completion.chunk", "choices": [choice]}
    return Reply(f"data: {json.dumps(chunk)}\n\n".encode(), headers={"Content-Type": "text/event-stream"})


async def test_a_stream_with_no_finish_is_neither_the_answer_nor_cached(model, sqlite_url, config):
    model.then(stream_without_usage("It is n", None), stream_without_usage("It is not approved", "stop"))
    cached = flow("${a}", a={"agent": {"instructions": "Decide."}, "cache": "1h", "retry": QUICK})
    async with cs.Engine(sqlite_url, config=config) as engine:
        for _ in range(2):
            run = await engine.start(cached)
            await heard(run)
            assert await run.result() == "It is not approved"
    assert len(model.requests) == 2
