"""A real server whose flow notifies one channel."""

from contextlib import asynccontextmanager

from tests.channels.rig import add_people, configured, review
from tests.server.rig import served


@asynccontextmanager
async def listening(db, channel, clock, **approval):
    async with served(db, flows=[review("c", **approval)], config=configured(c=channel), clock=clock) as server:
        await add_people(server.engine)
        yield server


async def decisions(server):
    return [(record.action, record.actor, record.channel) for record in await server.engine.audit() if record.actor]
