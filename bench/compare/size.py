"""Prints the size in bytes, without write-ahead logs, of the database whose URL is on stdin."""

import sqlite3
import sys
from contextlib import closing


def size(db: str) -> int:
    if db.startswith("sqlite:///"):
        with closing(sqlite3.connect(db.removeprefix("sqlite:///"), timeout=30)) as file:
            return int(
                file.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()[0]
            )
    import psycopg

    with psycopg.connect(db) as server:
        return int(server.execute("select pg_database_size(current_database())").fetchall()[0][0])


if __name__ == "__main__":
    print(size(sys.stdin.read()))
