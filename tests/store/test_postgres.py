"""What only PostgreSQL can get wrong."""

import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from callsheet.errors import Refused, StoreError
from callsheet.store.connect import connect
from callsheet.store.dialect import Conflict, Unavailable
from callsheet.store.postgres_hints import Coalescer
from callsheet.store.schema import RECEIPTS
from callsheet.store.workers import WorkerStore
from tests.support.servers import free_port


def name_of(url):
    return url.rpartition("/")[2]


def disconnect(postgres, url):
    postgres.execute(f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = '{name_of(url)}'")


def test_the_users_tables_and_pooled_sessions_are_left_as_they_were(postgres, pgbouncer_url, opened):
    postgres.execute("create table receipts (run text, id text); create table migrations ()", name_of(pgbouncer_url))
    store = opened(pgbouncer_url)
    with store.transaction(write=True):
        store.insert([(RECEIPTS, [("r", "1")])])
    store.insert([(RECEIPTS, [("r", "2")])])
    assert len(store.query("select * from receipts")) == 2
    with psycopg.connect(pgbouncer_url) as other:  # gets the same server session
        assert other.execute("select * from receipts").fetchall() == []
        assert other.execute("select name from pg_prepared_statements").fetchall() == []
        changed = {name for (name,) in other.execute("select name from pg_settings where source = 'session'")}
        assert changed <= {"application_name", "client_encoding"}


def test_a_role_that_owns_only_the_schema_is_enough(postgres, postgres_url, opened):
    role = f"owner_{name_of(postgres_url)}"
    postgres.execute(f"create role {role} login; create schema callsheet authorization {role}", name_of(postgres_url))
    store = opened(postgres_url.replace("postgres@", f"{role}@"))
    assert store.has_table("runs") and store.lock_folder() == opened(postgres_url).lock_folder()


@pytest.mark.parametrize("has_schema", [False, True])
def test_a_role_that_may_not_create_is_told_the_grant_that_it_needs(postgres, postgres_url, opened, has_schema):
    database = name_of(postgres_url)
    role = f"Plain-{database}"
    postgres.execute(f'create role "{role}" login;' + "create schema callsheet" * has_schema, database)
    url = postgres_url.replace("postgres@", f"{role}@")
    with pytest.raises(StoreError, match="create on schema" if has_schema else "create on database") as refusal:
        connect(url)
    postgres.execute(str(refusal.value).partition("run: ")[2], database)
    assert opened(url).has_table("runs")


def test_text_sorts_by_bytes_whatever_the_databases_collation(postgres, opened):
    url = postgres.create_database("template template0 locale_provider icu icu_locale 'en'")
    store, ids = opened(url), ["B", "a", "a.b", "a/b", "a[1]", "a_"]
    store.insert([(RECEIPTS, [("r", id) for id in ids])])
    assert [id for (id,) in store.query("select id from receipts order by id")] == ids


def test_an_encoding_that_cannot_hold_all_text_is_refused(postgres):
    with pytest.raises(Refused, match="LATIN1"):
        connect(postgres.create_database("template template0 encoding 'LATIN1'"))


def test_a_lost_connection_comes_back_but_never_within_a_transaction(postgres, postgres_url, opened):
    store = opened(postgres_url)
    store.insert([(RECEIPTS, [("r", "before")])])
    with pytest.raises(Unavailable), store.transaction(write=True):
        disconnect(postgres, postgres_url)
        with pytest.raises(Unavailable):
            store.query("select 1")
        store.insert([(RECEIPTS, [("r", "half")])])
    store.insert([(RECEIPTS, [("r", "after")])])
    disconnect(postgres, postgres_url)
    with store.transaction(write=False):
        assert store.query("select id from receipts order by id") == [("after",), ("before",)]


def test_a_deadlock_is_a_conflict(postgres, postgres_url, opened):
    postgres.execute(f"alter database {name_of(postgres_url)} set deadlock_timeout = 20")
    together = threading.Barrier(2)

    def write(store, ids):
        with store.transaction(write=True):
            store.insert([(RECEIPTS, [("r", ids[0])])])
            together.wait()
            store.insert([(RECEIPTS, [("r", ids[1])])])

    with ThreadPoolExecutor(2) as pool:
        errors = [each.exception() for each in [pool.submit(write, opened(postgres_url), ids) for ids in ("ab", "ba")]]
    (error,) = filter(None, errors)
    assert isinstance(error, Conflict) and "deadlock" in str(error)


@pytest.mark.parametrize("route", ["postgres_url", "pgbouncer_url"])
def test_a_frozen_transaction_loses_its_locks_with_its_lease(request, route, opened):
    url = request.getfixturevalue(route)
    frozen, other = opened(url, lease=1.0), opened(url)
    with pytest.raises(Unavailable), frozen.transaction(write=True):
        frozen.insert([(RECEIPTS, [("r", "1")])])
        other.insert([(RECEIPTS, [("r", "1")])])
    assert frozen.query("select * from receipts") == [("r", "1")]


@pytest.mark.parametrize("password", ["s3cret", "s3cret%zz", "s3cret/s3cret", "s3cret%ff"])
def test_no_error_shows_the_password(password):
    # The options override the address, so even a misread URL leads only to a closed port here.
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises((Refused, StoreError)) as raised:
        connect(f"postgresql://me:{password}@{address}/db?hostaddr=127.0.0.1&port={address.partition(':')[2]}")
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


def test_the_missing_extra_is_named(monkeypatch, postgres_url):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "callsheet.store.postgres")
    with pytest.raises(Refused, match="the 'postgres' extra"):
        connect(postgres_url)


def test_the_lock_folder_is_private_and_names_the_database(postgres, pgbouncer, postgres_url, opened, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(tmp_path))
        folder = opened(postgres_url).lock_folder()
        assert folder == opened(pgbouncer.url(postgres_url)).lock_folder()
        assert folder != opened(postgres.create_database()).lock_folder()
        assert folder.parent.stat().st_mode & 0o777 == 0o700
        folder.parent.chmod(0o777)
        with pytest.raises(Refused, match="not private"):
            opened(postgres_url).lock_folder()


def test_a_burst_of_hints_is_sent_as_its_first_and_one_more(monkeypatch):
    monkeypatch.setattr("callsheet.store.postgres_hints.time", type("Stopped", (), {"monotonic": lambda: 1.0}))
    sent, lock = [], threading.RLock()
    hints = Coalescer(sent.append, lock)
    with lock:
        for but in ["a", "a", "b"] * 10:
            hints.hint(but)
        hints.flush()
    assert sent == ["a", None]


def test_a_listener_that_is_cut_off_polls(postgres, postgres_url, opened):
    woken = threading.Semaphore(0)
    opened(postgres_url).listen(woken.release)
    assert woken.acquire(timeout=10)
    postgres.execute(f"alter database {name_of(postgres_url)} allow_connections false")
    disconnect(postgres, postgres_url)
    assert all(woken.acquire(timeout=10) for _ in range(3))


def test_a_listener_that_hears_its_probes_wakes_only_for_hints_meant_for_it(postgres_url, opened, monkeypatch):
    monkeypatch.setattr("callsheet.store.postgres_hints.PROBE_SECONDS", 0.02)
    monkeypatch.setattr("callsheet.store.postgres_hints.ECHO_SECONDS", 0.01)
    store, woken = opened(postgres_url), threading.Semaphore(0)
    WorkerStore(store).register("w", "host", 1, store.listen(woken.release), {})
    assert woken.acquire(timeout=10)  # once, on starting to listen
    store.hint(but="w")
    assert not woken.acquire(timeout=0.5)
    store.hint(but="another")
    assert woken.acquire(timeout=10)
