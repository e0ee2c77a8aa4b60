"""What one test leaves in a reused database never reaches the next."""

import psycopg
import pytest

from callsheet.store.schema import MIGRATIONS
from tests.support.reused_databases import MigratedDatabase

TABLE = "select 'callsheet.receipts'::regclass::oid"


def execute(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else []


@pytest.fixture(scope="module")
def reused(postgres):
    return MigratedDatabase(postgres)


def test_rows_go_and_their_table_stays(reused):
    table = execute(url := reused.take(), TABLE)
    execute(url, "insert into callsheet.receipts (run, id) values ('r', 'a')")
    url = reused.take()
    assert execute(url, "select * from callsheet.receipts") == []
    assert execute(url, TABLE) == table
    assert execute(url, "select count(*) from callsheet.migrations") == [(len(MIGRATIONS),)]


@pytest.mark.parametrize(
    "change",
    [
        "create function no() returns int language sql as 'select 1'",
        "alter table callsheet.receipts rename id to other",
        "insert into callsheet.receipts (run, id) values ('r', 'a'); analyze callsheet.receipts",
        "insert into callsheet.migrations values (999)",
        "drop table callsheet.origin",
    ],
)
def test_any_other_change_has_the_tables_made_again(reused, change):
    table = execute(url := reused.take(), TABLE)
    execute(url, change)
    assert execute(reused.take(), TABLE) != table
