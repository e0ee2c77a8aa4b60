from contextlib import AsyncExitStack

import pytest

import callsheet as cs


@pytest.fixture
async def open_engine():
    async with AsyncExitStack() as stack:

        async def enter(db, flows, tables, **options):
            return await stack.enter_async_context(
                cs.Engine(db, flows=flows, config=cs.Config.parse(tables), **options)
            )

        yield enter
