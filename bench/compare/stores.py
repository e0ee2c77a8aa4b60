"""A new, empty database for each measurement."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import apsw

LOG_FILES = 32  # of 16 MB: as many as the default settings write without a checkpoint


class Store(Protocol):
    def describe(self) -> str: ...

    def fresh(self) -> AbstractContextManager[str]:
        """Gives the URL of a database that is removed afterwards."""


class SqliteFiles:
    def describe(self) -> str:
        return f"SQLite {apsw.sqlite_lib_version()}, files in {tempfile.gettempdir()}"

    @contextmanager
    def fresh(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="callsheet-bench-") as folder:
            yield f"sqlite:///{Path(folder, 'bench.db')}"


class PostgresServer:
    def __init__(self, url: str) -> None:
        self._url = url

    def describe(self) -> str:
        version, fsync, commit = (
            self.ask(f"show {name}") for name in ("server_version", "fsync", "synchronous_commit")
        )
        return f"PostgreSQL {version}, fsync {fsync}, synchronous_commit {commit}"

    @contextmanager
    def fresh(self) -> Iterator[str]:
        name, parts = f"callsheet_bench_{uuid.uuid4().hex[:12]}", urlsplit(self._url)
        self.ask(f"create database {name}")
        try:
            yield f"postgresql://{parts.netloc}/{name}?{parts.query}".removesuffix("?")
        finally:
            self.ask(f"drop database {name} with (force)")

    def ask(self, sql: str) -> object:
        import psycopg

        with psycopg.connect(self._url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall()[0][0] if cursor.description else None


def _broken_in(server: PostgresServer) -> PostgresServer:
    """A server that has been in use recycles its log files. A new one stops to fill each with zeros."""
    for _ in range(LOG_FILES):
        server.ask("select pg_logical_emit_message(true, '', ''), pg_switch_wal()")
    server.ask("checkpoint")
    return server


@contextmanager
def open_store(kind: str | None, url: str | None) -> Iterator[Store]:
    if url and kind == "sqlite":
        raise SystemExit("--url names a PostgreSQL server, so it cannot go with --store sqlite.")
    if url:
        yield PostgresServer(url)
    elif kind == "postgres":
        from tests.support.servers import MissingServer, Postgres

        try:
            with Postgres(durable=True) as server:
                yield _broken_in(PostgresServer(server.url()))
        except MissingServer as missing:
            raise SystemExit(f"{missing} Or name a server with --url.") from None
    else:
        yield SqliteFiles()
