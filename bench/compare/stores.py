"""A new, empty database for each measurement."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import apsw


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
            self._ask(f"show {name}") for name in ("server_version", "fsync", "synchronous_commit")
        )
        return f"PostgreSQL {version}, fsync {fsync}, synchronous_commit {commit}"

    @contextmanager
    def fresh(self) -> Iterator[str]:
        name, parts = f"callsheet_bench_{uuid.uuid4().hex[:12]}", urlsplit(self._url)
        self._ask(f"create database {name}")
        try:
            yield f"postgresql://{parts.netloc}/{name}?{parts.query}".removesuffix("?")
        finally:
            self._ask(f"drop database {name} with (force)")

    def _ask(self, sql: str) -> object:
        import psycopg

        with psycopg.connect(self._url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall()[0][0] if cursor.description else None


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
                yield PostgresServer(server.url())
        except MissingServer as missing:
            raise SystemExit(f"{missing} Or name a server with --url.") from None
    else:
        yield SqliteFiles()
