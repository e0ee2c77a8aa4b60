"""The `[mcp.NAME]` tables of callsheet.toml."""

from __future__ import annotations

import re
from collections.abc import Collection

from callsheet.config.settings import CREDENTIAL_NAME, Setting, with_and_without_scheme
from callsheet.config.table import Faults, NamedTable, Texts


class McpConfig(NamedTable, frozen=True):
    """Has either `command` or `url`. The last three name tools, and overrule what the server says."""

    names = "[^.]+", "without a dot, since its tools are called SERVER.TOOL"

    command: Setting | None = None
    args: tuple[Setting, ...] = ()
    env: dict[str, Setting] = {}
    cwd: Setting | None = None
    url: Setting | None = None
    headers: dict[str, Setting] = {}
    idempotent: Texts = ()
    unsafe: Texts = ()
    read_only: Texts = ()

    def faults(self, given: Collection[str]) -> Faults:
        if bool(self.command) == bool(self.url):
            yield "", "given either command (stdio) or url (streamable HTTP)"
        for key in ("args", "env", "cwd") if self.url else ("headers",):
            if key in given:
                yield key, f"left out for a server that has a {'url' if self.url else 'command'}"

    def credentials(self) -> list[str]:
        """The headers and variables that are secret by their name. Not even a tool's result may hold them."""
        given = (*self.headers.items(), *self.env.items())
        named = (value for name, value in given if re.search(CREDENTIAL_NAME, f"{name} {value.variable}"))
        return with_and_without_scheme(named)

    def secrets(self) -> list[str]:
        """What no error may hold: the credentials, and all else that comes from the environment."""
        given = (*self.headers.values(), *self.env.values(), *self.args, self.url)
        return self.credentials() + [value.peek() for value in given if value and value.variable]
