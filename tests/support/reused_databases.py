"""PostgreSQL databases that pass from test to test, because making one and its tables costs more than most tests."""

from contextlib import closing

import psycopg

from callsheet.store.connect import connect

FIRST_USER_OID = 16384
# All that truncating leaves: the objects, their statistics, and the rows that a migration writes.
SHAPE = f"""
select
    array(select (oid, nspname, nspacl)::text from pg_namespace order by oid),
    array(select (classid, objid, refobjid)::text from pg_depend where objid >= {FIRST_USER_OID} order by 1),
    array(select (oid, relname, relacl, reloptions)::text from pg_class where oid >= {FIRST_USER_OID} order by oid),
    array(select xmin::text from pg_attribute where attrelid >= {FIRST_USER_OID} order by attrelid, attnum),
    array(select starelid from pg_statistic where starelid >= {FIRST_USER_OID}),
    array(select xmin::text from callsheet.migrations order by version),
    array(select xmin::text from callsheet.origin)
"""
USED_TABLES = """
select string_agg(oid::regclass::text, ', ') from pg_class
where relnamespace = 'callsheet'::regnamespace and relkind = 'r' and relname not in ('migrations', 'origin')
and (reltuples >= 0 or pg_relation_size(oid) > 0)
"""


class BlankDatabase:
    def __init__(self, server):
        self._server = server
        self._name = None

    def take(self):
        """Its URL. It gets a new name, so that no client of its last user finds it."""
        used, self._name = self._name, self._server.new_name()
        with psycopg.connect(self._server.url(), autocommit=True) as server:
            if used is None:
                server.execute(f"create database {self._name}")
            else:
                server.execute(f"alter database {used} allow_connections false")
                server.execute(f"select pg_terminate_backend(pid) from pg_stat_activity where datname = '{used}'")
                server.execute(f"alter database {used} rename to {self._name}")
                server.execute(f"alter database {self._name} allow_connections true")
        with psycopg.connect(url := self._server.url(self._name), autocommit=True) as database:
            self._empty(database, url)
        return url

    def _empty(self, database, url):
        database.execute("drop schema if exists callsheet, public cascade; create schema public")


class MigratedDatabase(BlankDatabase):
    """Has Callsheet's tables, as a migration leaves them. They are made again if a test has changed more than rows."""

    _shape = None

    def _empty(self, database, url):
        if self._has_its_shape(database):
            if tables := database.execute(USED_TABLES).fetchone()[0]:
                database.execute(f"truncate {tables} restart identity cascade")
        else:
            super()._empty(database, url)
            with closing(connect(url)):
                self._shape = database.execute(SHAPE).fetchone()

    def _has_its_shape(self, database):
        try:
            return database.execute(SHAPE).fetchone() == self._shape
        except psycopg.ProgrammingError:  # a table or a column is missing
            return False
