import os

import pytest

from tests.support import servers


def _serve(server):
    try:
        with server:
            yield server
    except servers.MissingServer as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def postgres():
    """This process's PostgreSQL. A test that stops it must start it again."""
    yield from _serve(servers.Postgres())


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    yield from _serve(servers.PgBouncer(postgres))


@pytest.fixture(scope="session")
def redis():
    yield from _serve(servers.Redis())


@pytest.fixture
def redis_url(redis):
    redis.flush()
    return redis.url()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'callsheet.db'}"


@pytest.fixture
def postgres_url(postgres, request):
    if "db" in request.fixturenames:  # a test for any database changes nothing but tables
        yield postgres.emptied_database()
    else:
        yield (url := postgres.create_database())
        postgres.drop_database(url)


@pytest.fixture
def pgbouncer_url(pgbouncer, postgres_url):
    return pgbouncer.url(postgres_url)


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    """The URL of an empty database. A test that takes it runs on every kind of database."""
    return request.getfixturevalue(f"{request.param}_url")


def _forbid_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CALLSHEET_NO_SKIP") == "1":
        report.outcome = "failed"
        report.longrepr = f"CALLSHEET_NO_SKIP=1 forbids skipping. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
