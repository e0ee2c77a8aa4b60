import gc
import os

import pytest
import trustme

from tests.support import servers
from tests.support.reused_databases import BlankDatabase, MigratedDatabase


@pytest.fixture(scope="session", autouse=True)
def one_trusted_authority(request, tmp_path_factory):
    """Every HTTP client reads all trusted certificates, which takes 50 ms, and on loopback none is of use."""
    with pytest.MonkeyPatch.context() as patch:
        if all(item.path.name.startswith("test_") for item in request.session.items):  # the others download things
            trustme.CA().cert_pem.write_to_path(file := tmp_path_factory.mktemp("trusted") / "authority.pem")
            patch.setenv("SSL_CERT_FILE", str(file))
        yield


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


@pytest.fixture(scope="session")
def blank_database(postgres):
    return BlankDatabase(postgres)


@pytest.fixture(scope="session")
def migrated_database(postgres):
    return MigratedDatabase(postgres)


@pytest.fixture
def postgres_url(postgres, blank_database, request):
    if "db" in request.fixturenames:  # a test for any database changes nothing but tables
        yield blank_database.take()
    else:
        yield (url := postgres.create_database())
        postgres.drop_database(url)


@pytest.fixture
def pgbouncer_url(pgbouncer, postgres_url):
    return pgbouncer.url(postgres_url)


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    """The URL of an empty database. A test that takes it runs on every kind of database.

    On PostgreSQL the tables are already there, unless the test's module imports `MIGRATIONS`.
    """
    needs_blank = hasattr(request.module, "MIGRATIONS") or "postgres_url" in request.fixturenames
    if request.param == "postgres" and not needs_blank:
        return request.getfixturevalue("migrated_database").take()
    return request.getfixturevalue(f"{request.param}_url")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collecting imports and builds lasts for the whole run, so looking for garbage in it is wasted time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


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
