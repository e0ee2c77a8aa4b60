from contextlib import ExitStack, closing

import pytest

from callsheet.store.connect import connect


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def db(request):
    """The store's suite also runs through a pooler in transaction mode."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def opened():
    """`connect`, with each connection closed after the test."""
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(closing(connect(url, **options)))
