"""Short-hands for tests of approvals."""

import pytest

import callsheet as cs
from tests.support.flows import flow


def ask(show="text", **keys):
    return {"approval": {"show": show, **keys}}


def lone(**keys):
    """A flow that is one approval, and gives its decision."""
    return flow("${review}", review=ask(**keys))


async def waiting(engine, definition, input=None, **options):
    run = await engine.start(definition, input, **options)
    assert await run.wait() == "BLOCKED"
    return run


async def turn(run, task="review"):
    return (await run.approval(task)).approvers


async def seen(run, user, task="review"):
    return (await run.approval(task, user)).seen


async def sign(run, *users, task="review", **details):
    """Each looks at it, and then approves."""
    for user in users:
        await run.approve(task, user=user, seen=await seen(run, user, task), **details)


async def refused(command, words):
    with pytest.raises(cs.Refused, match=words):
        await command


async def notices(engine):
    return await engine.runtime.read(
        lambda store: store.db.query("select kind, person from notices order by created, 1, 2")
    )
