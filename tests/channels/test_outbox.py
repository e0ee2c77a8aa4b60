"""The outbox: what is sent, when, by whom, and how often."""

import asyncio
import json
import sys
import threading
from contextlib import AsyncExitStack, closing

import pytest

import callsheet as cs
from callsheet import memory
from callsheet.channels.delivery import MOST_ATTEMPTS
from callsheet.config import Config, ConfigError
from callsheet.store.connect import connect
from callsheet.store.notices import NoticeStore
from tests.channels.platforms import SECRET, WeCom
from tests.channels.rig import PUBLIC, add_people, ask, configured, notices_when, review, sending, tried
from tests.support.scripted_server import DROP, HANG, Reply


def sent(count):
    return lambda notices: sum(notice.state == "sent" for notice in notices) == count


async def test_several_workers_send_each_notice_once(db, in_house):
    flow, config = review("c", approvers=["ann", "bob"]), configured(c=in_house.app())
    async with AsyncExitStack() as stack:
        engines = [await stack.enter_async_context(cs.Engine(db, flows=[flow], config=config)) for _ in range(3)]
        await asyncio.gather(*(engines[n % 3].start(flow, n, id=f"r{n}") for n in range(15)))
        await notices_when(engines[0], sent(30))
    ids = [request.headers["webhook-id"] for request in in_house.requests]
    assert len(ids) == len(set(ids)) == 30


async def test_workers_share_a_robots_rate_limit(db, clock):
    with WeCom() as platform:
        flow, config = review("c", approvers=["ann", "bob"]), configured(c=platform.group())
        async with AsyncExitStack() as stack:
            workers = (cs.Engine(db, flows=[flow], config=config, clock=clock) for _ in range(2))
            engines = [await stack.enter_async_context(worker) for worker in workers]
            await asyncio.gather(*(engines[n % 2].start(flow, n) for n in range(25)))
            waiting = [notice for notice in await tried(engines[0], 50) if notice.state == "pending"]
            assert (len(platform.messages), len(waiting), {notice.attempts for notice in waiting}) == (20, 10, {0})
            clock.skip(70, engines[1])
            await notices_when(engines[0], sent(50))
    assert len(platform.messages) == 25


async def test_one_persons_full_lane_holds_up_nobody_else(sqlite_url):
    with WeCom() as platform:
        async with sending(sqlite_url, platform.app(), approvers="${input}") as engine:
            await engine.start_many("refund", {f"r{n}": ["ann"] for n in range(17)})
            await tried(engine, 17)
            assert (await ask(engine, ["bob"], count=18)).state == "sent"
    assert [to for to, _, _ in platform.messages] == ["Ann"] * 15 + ["Bob"]


async def test_retries_back_off_and_keep_their_id(db, in_house, clock):
    in_house.then(DROP, Reply(b"", 503))
    async with sending(db, in_house.app(), clock=clock) as engine:
        first = await ask(engine)
        assert first.state == "pending" and 3 < first.due - first.created < 7
        clock.skip(6, engine)
        (second,) = await notices_when(engine, lambda notices: notices[0].error == "HTTP 503")
        assert second.due - first.due > 7
        clock.skip(11, engine)
        (third,) = await notices_when(engine, sent(1))
    assert (third.attempts, third.error) == (3, None)
    assert {request.headers["webhook-id"] for request in in_house.requests} == {third.id}


async def test_it_gives_up_without_touching_the_run_and_can_be_retried(db, in_house, clock):
    in_house.then(*[Reply(b"", 500)] * MOST_ATTEMPTS)
    async with sending(db, in_house.app(), clock=clock) as engine:
        notice = await ask(engine)
        before = await engine.run("r").events()
        while notice.state == "pending":
            clock.skip(3600, engine)
            (notice,) = await tried(engine)
        assert (notice.state, len(in_house.requests)) == ("failed", MOST_ATTEMPTS)
        assert await engine.run("r").events() == before
        assert await engine.notices.retry() == 1
        await notices_when(engine, sent(1))


@pytest.mark.parametrize("close", ["approve", "cancel", "send_back", "transfer"])
async def test_a_notice_is_dropped_once_its_turn_has_passed(sqlite_url, in_house, clock, close):
    in_house.then(Reply(b"", 503))
    async with sending(sqlite_url, in_house.app(), clock=clock) as engine:
        stale, run = await ask(engine), engine.run("r")
        to = {"send_back": {"to": "draft"}, "transfer": {"to": "bob"}}.get(close, {})
        await (run.cancel() if close == "cancel" else getattr(run, close)("check", user="ann", **to))
        clock.skip(6, engine)
        notices = await tried(engine, 1 + bool(to))
    assert [notice.state for notice in notices] == ["sent"] * bool(to) + ["dropped"]
    assert [request.headers["webhook-id"] for request in in_house.requests].count(stale.id) == 1


async def test_reminders_and_escalations_are_delivered(sqlite_url, in_house, clock):
    timers = {"remind": "1h", "escalate": {"after": "90m", "to": ["bob"]}}
    async with sending(sqlite_url, in_house.app(), clock=clock, **timers) as engine:
        await ask(engine)
        for count, minutes in ((2, 61), (3, 30)):
            clock.skip(60 * minutes, engine)
            await tried(engine, count)
    told = [(event["type"], person) for person, _, event in in_house.messages]
    assert told == [("approval.asked", "ann"), ("approval.reminder", "ann"), ("approval.escalated", "bob")]


async def test_a_send_that_was_cut_off_is_taken_up_after_its_lease(db, in_house, clock):
    in_house.then(HANG)
    flow, config = review("c"), configured(c=in_house.app())
    async with cs.Engine(db, flows=[flow], config=config, grace=0) as engine:
        await engine.start(flow, 1)
        await notices_when(engine, lambda _: in_house.requests)
    clock.skip(61)
    async with cs.Engine(db, flows=[flow], config=config, clock=clock) as engine:
        (notice,) = await notices_when(engine, sent(1))
    assert notice.attempts == 2


async def test_a_late_result_cannot_overwrite_a_newer_claim(db):
    async with cs.Engine(db, flows=[review("c")], config=Config()) as engine:
        due = (await ask(engine)).due
    with closing(connect(db)) as connection, connection.transaction(write=True):
        store = NoticeStore(connection)
        (old,) = store.claim("refund", "c", due, due + 1, 8, merge=False)
        assert store.claim("refund", "c", due, due + 1, 8, merge=False) == []
        store.claim("refund", "c", due + 1, due + 2, 8, merge=False)
        store.settle_if_claimed(old, "failed", None, "late")
        assert store.get(old[0].id).state == "sending"


async def test_a_silent_channel_holds_up_no_other_and_no_run(sqlite_url, in_house):
    with WeCom() as platform:
        platform.default = HANG
        flow, config = review("slow", "c"), configured(slow=platform.group(), c=in_house.app())
        async with cs.Engine(sqlite_url, flows=[flow], config=config, grace=0) as engine:
            run = await engine.start(flow, 1)
            await notices_when(engine, sent(1))
            await run.approve("check", user="ann")
            assert (await run.result())["approved"]


async def test_short_lived_engines_send_before_they_leave(db, in_house):
    flow = review("c", levels=[{"approvers": ["ann"]}, {"approvers": ["bob"]}])
    config = configured(c=in_house.app())
    async with cs.Engine(db, flows=[flow], config=config, only=["r"]) as engine:
        await (await engine.start(flow, 1, id="r")).wait()
    assert [person for person, _, _ in in_house.messages] == ["ann"]
    async with cs.Engine(db, worker=False, config=config) as client:
        await client.run("r").approve("check", user="ann")
    assert [person for person, _, _ in in_house.messages] == ["ann", "bob"]


async def test_a_client_without_the_channel_leaves_it_to_a_worker_at_once(db, in_house):
    async with sending(db, in_house.app()) as engine:
        await ask(engine)
        async with cs.Engine(db, worker=False, config=Config()) as client:
            await client.run("r").nudge("check", user="bob")
        nudge, _ = await notices_when(engine, sent(2))  # sooner than the backstop
    assert (nudge.kind, nudge.attempts) == ("nudge", 1)


async def test_an_idle_worker_looks_for_notices_once_or_never(sqlite_url, in_house, monkeypatch):
    looks, next_due = [], NoticeStore.next_due
    monkeypatch.setattr(NoticeStore, "next_due", lambda *given: looks.append(1) or next_due(*given))
    async with cs.Engine(sqlite_url, flows=[review()], config=configured(c=in_house.app())) as engine:
        await (await engine.start("refund", 1)).wait()
        engine.runtime.scheduler.look_for_work()
        assert not any(thread.name.startswith("callsheet-outbox") for thread in threading.enumerate())
    assert looks == []
    async with sending(sqlite_url, in_house.app()) as engine:
        await asyncio.sleep(0.3)  # nothing signals that nothing has happened
        assert 1 <= len(looks) <= 3


async def test_an_unknown_channel_is_named_and_waits_for_its_configuration(sqlite_url, in_house, clock, caplog):
    async with cs.Engine(sqlite_url, flows=[review("finanse")], config=configured(finance=in_house.app())) as engine:
        await add_people(engine)
        assert "notifies 'finanse'" in caplog.text
        notice = await ask(engine)
    assert "Did you mean 'finance'? Add [channels.finanse] to callsheet.toml." in notice.error
    clock.skip(6)
    config = configured(finanse=in_house.app())
    async with cs.Engine(sqlite_url, flows=[review("finanse")], config=config, clock=clock) as engine:
        await notices_when(engine, sent(1))


@pytest.mark.parametrize(("approvers", "says"), [(["cy"], "'cy' has no wecom address"), (None, "Use a group channel")])
async def test_nobody_to_write_to_is_a_clear_failure(sqlite_url, approvers, says):
    with WeCom() as platform:
        async with sending(sqlite_url, platform.app(), approvers=approvers) as engine:
            notice = await ask(engine)
    assert notice.state == "failed" and says in notice.error


async def test_a_webhook_has_credentials_only_when_asked_to(sqlite_url, in_house):
    async with sending(sqlite_url, in_house.app()) as engine:
        await ask(engine, {"amount": 20, "note": "<b>"})
    data = in_house.messages[0][2]["data"]
    assert (data["show"], data["personal_link"], data.get("token")) == ({"amount": 20, "note": "<b>"}, None, None)
    assert "/decide/" not in json.dumps(data)


def with_step(db, step, **options):
    return cs.Engine(db, flows=[review(step.name, steps=[step])], config=configured(), **options)


async def test_a_step_gets_the_facts_that_it_asks_for(sqlite_url):
    calls = []

    @cs.step
    def page(person: str, show: str, personal_link: str, notice: dict) -> None:
        calls.append((person, show, personal_link, notice["kind"], cs.context().request_id, cs.context().deps))

    async with with_step(sqlite_url, page, deps="pager") as engine:
        notice = await ask(engine)
    ((person, show, link, *rest),) = calls
    assert (person, show, rest) == ("ann", "Refund 20 EUR", ["asked", notice.id, "pager"])
    assert link.startswith(f"{PUBLIC}/decide/")


@pytest.mark.parametrize(
    ("idempotent", "error", "state"),
    [
        (True, OSError("lost"), "pending"),
        (False, OSError("lost"), "failed"),
        (False, cs.Transient("busy"), "pending"),
        (True, cs.Permanent("no"), "failed"),
        (False, SystemExit(1), "failed"),
        (False, None, "failed"),
    ],
)
async def test_an_unsafe_step_is_repeated_only_if_nothing_happened(sqlite_url, idempotent, error, state):
    @cs.step(idempotent=idempotent, timeout=0.05)
    async def page() -> None:
        raise error or await asyncio.Future()

    async with with_step(sqlite_url, page) as engine:
        assert (await ask(engine)).state == state


async def test_a_refusal_by_a_step_that_it_calls_leaves_an_unsafe_step_in_doubt(sqlite_url):
    @cs.step
    async def page() -> None:
        await memory.recall("notes")

    async with with_step(sqlite_url, page) as engine:
        assert "may have been sent" in (await ask(engine)).error


async def test_an_unsafe_step_that_was_cut_off_is_not_run_again(sqlite_url, clock):
    calls = []

    @cs.step(timeout=10)
    async def page() -> None:
        calls.append(1)
        await asyncio.Future()

    async with with_step(sqlite_url, page, grace=0) as engine:
        await engine.start("refund", 1)
        await notices_when(engine, lambda _: calls)
    clock.skip(60)
    async with with_step(sqlite_url, page, clock=clock) as engine:
        (notice,) = await tried(engine)
    assert (notice.state, calls) == ("failed", [1]) and "may have been sent" in notice.error


@pytest.mark.parametrize(
    ("channel", "says"),
    [
        ({}, "channels.c.type must be set to one of wecom,"),
        ({"type": "slack"}, "channels.c.token must be set"),
        ({"type": "slack", "tokn": SECRET}, "Did you mean 'token'"),
        ({"type": "slack_group", "url": "u", "personal_links": True}, "personal_links is not a setting"),
        ({"type": "email", "host": "h", "from": "f", "user": "u"}, "password must be set together with user"),
        ({"type": "email", "host": "h", "from": "f", "user": "u", "password": SECRET, "tls": "none"}, "in the clear"),
    ],
)
def test_a_bad_channel_is_refused(channel, says):
    with pytest.raises(ConfigError, match=says) as refusal:
        configured(c=channel)
    assert SECRET not in str(refusal.value)


async def test_the_command_line_sends_lists_and_retries(tmp_path, in_house):
    in_house.then(Reply(b"", 410))
    flow = {"flow": "f", "nodes": {"check": {"approval": {"approvers": ["ann"], "notify": ["c"]}}}}
    (tmp_path / "flow.yaml").write_text(json.dumps(flow))
    settings = "".join(f'{key} = "{value}"\n' for key, value in in_house.app().items())
    (tmp_path / "callsheet.toml").write_text(f"[channels.c]\n{settings}")

    async def callsheet(*arguments):
        command = (sys.executable, "-m", "callsheet", *arguments, "--db", "sqlite:///runs.db")
        process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, stdout=asyncio.subprocess.PIPE)
        return (await process.communicate())[0].decode()

    await callsheet("run", "flow.yaml", "--id", "r")
    listed = await callsheet("notices", "--state", "failed")
    assert listed.splitlines()[1].split() == ["r", "check", "asked", "c", "ann", "failed", "HTTP", "410"]
    assert "Queued 1 notice" in await callsheet("notices", "retry", "--run", "r")
    assert len(in_house.messages) == 1


async def test_an_async_step_under_a_plain_decorator_sends_its_notice(sqlite_url):
    paged = []

    async def send(person):
        paged.append(person)

    @cs.step
    def page(person: str) -> None:
        return send(person)

    async with with_step(sqlite_url, page) as engine:
        await ask(engine)
    assert paged == ["ann"]
