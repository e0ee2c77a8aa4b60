"""Flows that notify, and ways to wait for the outbox."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

import callsheet as cs
from callsheet.config import Config
from callsheet.flow.define import define

PUBLIC = "https://sheet.example.com"
WEBHOOK_SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
ADDRESSES = {
    name: {
        "email": f"{name}@example.com",
        "slack": f"U{name.upper()}",
        "wecom": name.title(),
        "dingtalk": f"d-{name}",
        "feishu": f"ou_{name}",
    }
    for name in ("ann", "bob")
}


def review(*notify, steps=(), label=None, **approval):
    keys = {"show": "${draft}", "send_back_to": ["draft"], "notify": list(notify)}
    keys |= {} if "levels" in approval else {"approvers": ["ann"]}
    keys = {key: value for key, value in (keys | approval).items() if value is not None}
    nodes = {
        "draft": {"set": "${feedback or input}"},
        "check": {"approval": keys} | ({"label": label} if label else {}),
    }
    document = {"flow": "refund", "nodes": nodes, "output": "${check}"}
    return cs.Flow(define(document, steps={step.name: step for step in steps}))


def configured(public_url=PUBLIC, **channels):
    return Config.parse({"channels": channels} | ({"public_url": public_url} if public_url else {}))


async def add_people(engine):
    for name, addresses in ADDRESSES.items():
        await engine.people.set_user(name, roles=["approver"], addresses=addresses)


@asynccontextmanager
async def sending(db, channel, *, clock=time.time, **approval):
    """An engine whose flow notifies the one channel, which is called `c`."""
    async with cs.Engine(db, flows=[review("c", **approval)], config=configured(c=channel), clock=clock) as engine:
        await add_people(engine)
        yield engine


async def notices_when(engine, holds):
    deadline = time.monotonic() + 20
    while not holds(notices := await engine.notices.newest(limit=1000)):
        assert time.monotonic() < deadline, notices
        await asyncio.sleep(0.01)
    return notices


async def tried(engine, count=1):
    """The notices, newest first, once there are `count` and each has had its turn."""

    def has_had_its_turn(notice):
        return notice.due is None or (notice.state == "pending" and notice.due > engine.clock())

    return await notices_when(engine, lambda notices: len(notices) == count and all(map(has_had_its_turn, notices)))


async def ask(engine, content="Refund 20 EUR", *, count=1, id="r"):
    await engine.start("refund", content, id=id)
    return (await tried(engine, count))[0]


def personal_path(text):
    return re.search(r"/decide/[0-9a-z-]+", text)[0]
