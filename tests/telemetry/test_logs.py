import logging

from _pytest.logging import LogCaptureHandler

import callsheet as cs
from callsheet.runtime.for_steps import logs
from tests.support.flows import Gate, call, flow, safe

log = logging.getLogger("tests.steps")
log.setLevel(logging.INFO)


async def test_records_are_kept_by_attempt_and_seen_while_it_runs(db, monkeypatch):
    # pytest would put the lone surrogate in its report, which it then cannot send between processes.
    monkeypatch.setattr(LogCaptureHandler, "emit", lambda self, record: None)
    gate = Gate()

    async def fails(_):
        try:
            raise OSError("no route")
        except OSError:
            log.exception("nul \0, surrogate \ud800 and %s", "an argument")
        log.debug("below the logger's level")
        raise cs.Transient("later")

    async def hangs(value):
        log.info("second")
        return await gate(value)

    async with cs.Engine(db) as engine:
        run = await engine.start(flow(a=call(safe("s", fails, hangs)), b=call(safe("t"))))
        await gate.reached()
        log.info("not in a step")
        detail = await run.task("a")
        gate.open()
        assert (await run.task("b")).logs == []
    first, second = detail.logs
    assert (
        first.message.startswith("nul \0, surrogate \\ud800 and an argument") and "OSError: no route" in first.message
    )
    assert [(it.level, it.attempt, it.logger) for it in detail.logs] == [("ERROR", 1, log.name), ("INFO", 2, log.name)]
    assert second.message == "second"
    assert [(it.outcome, it.error and it.error["message"], it.ended is None) for it in detail.attempts] == [
        ("failed", "later", False),
        ("running", None, True),
    ]


async def test_records_are_bounded_redacted_and_stored_by_the_exit(sqlite_url):
    secret = "sk-" + "s" * 40

    def chatter(_):
        log.info("x" * (logs.MOST_CHARACTERS - 20) + secret + "y" * 100)
        log.info(secret * 1000)
        for number in range(3 * logs.MOST_RECORDS):
            log.info("line %d", number)
        log.error("the end")

    config = cs.Config.parse({"models": {"default": {"model": "m", "api_key": secret}}})
    handlers = list(logging.root.handlers)
    async with cs.Engine(sqlite_url, config=config) as engine:
        await (await engine.start(flow(a=call(safe("s", chatter))), id="r")).result()
        assert logging.root.handlers == handlers
    async with cs.Engine(sqlite_url, worker=False) as client:
        messages = [record.message for record in (await client.run("r").task("a")).logs]
    assert len(messages) == logs.MOST_RECORDS + 2 and max(map(len, messages)) == logs.MOST_CHARACTERS + 3
    assert "only warnings and errors" in messages[-2] and messages[-1] == "the end"
    assert not any("sk-" in message for message in messages)
