"""The commands for users, groups and their credentials. They need the database, and no server."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.app import app, command
from callsheet.cli.arguments import duration_option
from callsheet.cli.serve import DEFAULT_PORT
from callsheet.cli.session import Session
from callsheet.cli.terminal import columns
from callsheet.errors import Refused

if TYPE_CHECKING:
    from callsheet.operations.people import UserView

Name = Annotated[str, typer.Argument(metavar="NAME")]
UserName = Annotated[str, typer.Argument(metavar="USER")]


def _group(name: str, help: str) -> typer.Typer:
    group = typer.Typer(rich_markup_mode=None)
    app.add_typer(group, name=name, help=help)
    return group


users = _group("user", "Add, list and remove the server's users.")
groups = _group("group", "Set, list and remove groups of approvers.")
tokens = _group("token", "Make, list and revoke API tokens.")


@command("add", group=users)
async def add_user(
    session: Session,
    name: Name,
    role: Annotated[
        list[str] | None,
        typer.Option("--role", metavar="ROLE", help="viewer, approver, operator or admin. Repeatable."),
    ] = None,
    address: Annotated[
        list[str] | None, typer.Option(metavar="CHANNEL=ID", help="Such as email=a@example.com. Repeatable.")
    ] = None,
) -> None:
    """Add a user, or change one: the roles given replace theirs."""
    if any("=" not in each for each in address or ()):
        raise Refused("--address takes CHANNEL=ID, such as email=a@example.com. CHANNEL= removes one.")
    addresses = {channel: at for channel, _, at in (each.partition("=") for each in address or ())}
    async with session.client(create=True) as engine:
        user = await engine.people.set_user(name, roles=role or None, addresses=addresses)
    session.answer(user.to_json(), _user_table([user]))


@command("ls", group=users)
async def list_users(session: Session) -> None:
    """List the users."""
    async with session.client() as engine:
        found = await engine.people.users()
    session.answer([user.to_json() for user in found], _user_table(found))


@command("rm", group=users)
async def remove_user(session: Session, name: Name) -> None:
    """Remove a user, with their tokens, sessions and memberships."""
    async with session.client() as engine:
        await engine.people.remove_user(name)
    session.answer({"removed": name}, [f"Removed user {name}."])


@command("set", group=groups)
async def set_group(
    session: Session, name: Name, members: Annotated[list[str], typer.Argument(metavar="USER...")]
) -> None:
    """Add a group, or replace its members."""
    async with session.client() as engine:
        members = await engine.people.set_group(name, members)
    session.answer({"name": name, "members": members}, [f"Group {name}: {', '.join(members)}"])


@command("ls", group=groups)
async def list_groups(session: Session) -> None:
    """List the groups."""
    async with session.client() as engine:
        found = await engine.people.groups()
    session.answer(found, columns([("GROUP", "MEMBERS"), *((name, ", ".join(found[name])) for name in found)]))


@command("rm", group=groups)
async def remove_group(session: Session, name: Name) -> None:
    """Remove a group. Its members stay users."""
    async with session.client() as engine:
        await engine.people.set_group(name, ())
    session.answer({"removed": name}, [f"Removed group {name}."])


@command("add", group=tokens)
async def add_token(
    session: Session,
    user: UserName,
    label: Annotated[str, typer.Option(metavar="TEXT", help="What it is for.")] = "",
    expires: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 90d. Default: never.")] = None,
) -> None:
    """Make a token for a user, and print it."""
    lifetime = None if expires is None else duration_option(expires, "--expires")
    async with session.client() as engine:
        token = await engine.people.add_token(user, label=label, lifetime=lifetime)
    session.answer(token.to_json(), [token.token])
    session.note(f"It is shown only now. To revoke it: {session.suggest(f'callsheet token revoke {token.id}')}")


@command("ls", group=tokens)
async def list_tokens(session: Session) -> None:
    """List the tokens, sessions and login links that still work."""
    from callsheet.cli.report import local_time

    async with session.client() as engine:
        found = await engine.people.tokens()
    rows = [(t.id, t.user, t.kind, local_time(t.until) if t.until else "never", t.label) for t in found]
    session.answer([token.to_json() for token in found], columns([("ID", "USER", "KIND", "EXPIRES", "LABEL"), *rows]))


@command(group=tokens)
async def revoke(session: Session, id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Revoke a token, with the sessions that were opened with it."""
    async with session.client() as engine:
        await engine.people.revoke(id)
    session.answer({"revoked": id}, [f"Revoked {id}."])


@command()
async def login(
    session: Session,
    user: UserName,
    url: Annotated[str, typer.Option("--url", metavar="URL", help="The server.")] = f"http://127.0.0.1:{DEFAULT_PORT}",
) -> None:
    """Print a link that signs a user in to the server, once, within 15 minutes."""
    async with session.client() as engine:
        link = (await engine.people.add_login(user)).link(url)
    session.answer({"login": link}, [link])


def _user_table(found: list[UserView]) -> list[str]:
    rows = [
        (user.name, ", ".join(user.roles), ", ".join(user.groups), " ".join(map("=".join, user.addresses.items())))
        for user in found
    ]
    return columns([("USER", "ROLES", "GROUPS", "ADDRESSES"), *rows])
