"""Users, their groups and addresses, and the hashes of their credentials. Write within a transaction."""

from __future__ import annotations

import secrets
from collections.abc import Collection
from dataclasses import astuple, dataclass

from pydantic_core import from_json, to_json

from callsheet.store.dialect import Dialect, Row

_CREDENTIAL = "id, person, kind, label, parent, created, expires"


@dataclass(frozen=True, slots=True)
class Person:
    """`addresses` maps a channel to this person's address or id there."""

    name: str
    roles: list[str]
    addresses: dict[str, str]
    created: float


@dataclass(frozen=True, slots=True)
class Credential:
    """`kind` is token, login or session. `parent` is the token that a session was made from."""

    id: str
    person: str
    kind: str
    label: str
    parent: str | None
    created: float
    expires: float | None


def members(db: Dialect, group: str) -> list[str]:
    """Empty if there is no such group."""
    return [name for (name,) in db.query("select person from memberships where group_name = ? order by 1", group)]


def groups_of(db: Dialect, user: str) -> list[str]:
    return [name for (name,) in db.query("select group_name from memberships where person = ? order by 1", user)]


def addresses(db: Dialect, user: str) -> dict[str, str]:
    """By channel. Empty if there is no such user."""
    found = person(db, user)
    return found.addresses if found else {}


def user_at(db: Dialect, channel: str, address: str) -> str | None:
    """Whose address this is. No two users share one."""
    return next((each.name for each in everyone(db) if each.addresses.get(channel) == address), None)


def person(db: Dialect, name: str) -> Person | None:
    return next(map(_person, db.query("select * from people where name = ?", name)), None)


def everyone(db: Dialect) -> list[Person]:
    return list(map(_person, db.query("select * from people order by name")))


def all_memberships(db: Dialect) -> list[Row]:
    return db.query("select group_name, person from memberships order by 1, 2")


def lock(db: Dialect) -> None:
    """Takes turns with other writers, so that rules over several rows hold."""
    signing_secret(db)
    db.query(f"select 1 from server_secrets where name = 'signing' {db.for_update}")


def save_person(db: Dialect, given: Person) -> None:
    db.query(
        "insert into people values (?, ?, ?, ?) "
        "on conflict (name) do update set roles = excluded.roles, addresses = excluded.addresses",
        *(given.name, " ".join(given.roles), to_json(given.addresses).decode(), given.created),
    )


def remove_person(db: Dialect, name: str) -> None:
    db.query("delete from credentials where person = ?", name)
    db.query("delete from memberships where person = ?", name)
    db.query("delete from people where name = ?", name)


def set_members(db: Dialect, group: str, users: Collection[str]) -> None:
    db.query("delete from memberships where group_name = ?", group)
    for user in set(users):
        db.query("insert into memberships values (?, ?)", group, user)


def add_credential(db: Dialect, credential: Credential, hash: str) -> None:
    db.query("delete from credentials where expires < ?", credential.created)
    db.query("insert into credentials values (?, ?, ?, ?, ?, ?, ?, ?)", *astuple(credential), hash)


def credential_by_hash(db: Dialect, hash: str) -> Credential | None:
    rows = db.query(f"select {_CREDENTIAL} from credentials where hash = ?", hash)
    return Credential(*rows[0]) if rows else None


def credentials(db: Dialect) -> list[Credential]:
    return [Credential(*row) for row in db.query(f"select {_CREDENTIAL} from credentials order by created, id")]


def remove_credential(db: Dialect, id: str) -> bool:
    """Also removes the sessions that were made from it. False if it was not there."""
    return bool(db.query("delete from credentials where id = ? or parent = ? returning id", id, id))


def signing_secret(db: Dialect) -> bytes:
    """The key that every server on this database signs links with. The first call makes it, and needs to write."""
    while not (rows := db.query("select value from server_secrets where name = 'signing'")):
        db.query("insert into server_secrets values ('signing', ?) on conflict do nothing", secrets.token_hex(32))
    return bytes.fromhex(rows[0][0])


def _person(row: Row) -> Person:
    return Person(row[0], row[1].split(), from_json(row[2]), row[3])
