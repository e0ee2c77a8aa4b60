"""Settling many blocked tasks at once."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from callsheet.core.inputs import Resolution
from callsheet.core.resolution import RESOLVABLE
from callsheet.engine.views import View
from callsheet.errors import Refused
from callsheet.flow.values import Json

if TYPE_CHECKING:
    from callsheet.engine.engine import Engine


@dataclass(frozen=True, slots=True)
class BlockedTask(View):
    """`attempts` pins what was seen, so that a task that has run and blocked again since is left alone."""

    run: str
    flow: str
    task: str
    reason: str
    attempts: int


async def find_blocked(
    engine: Engine, flow: str | None, run: str | None, task: str | None, reason: str | None
) -> list[BlockedTask]:
    if reason is not None and reason not in RESOLVABLE:
        raise Refused(f"Only tasks blocked for one of these reasons can be resolved: {', '.join(RESOLVABLE)}.")
    rows = await engine.read(lambda store: store.blocked_tasks([reason] if reason else RESOLVABLE, flow, run))
    # Not fnmatch, for which the brackets of a path would be a character class.
    wanted = re.compile(".*".join(map(re.escape, (task or "*").split("*"))))
    return [found for found in (BlockedTask(*row) for row in rows) if wanted.fullmatch(found.task)]


async def resolve_all(
    engine: Engine, tasks: Iterable[BlockedTask], action: Resolution, output: Json, user: str | None
) -> dict[BlockedTask, str]:
    async def resolve(blocked: BlockedTask) -> str | None:
        try:
            handle = engine.run(blocked.run)
            await handle.resolve(blocked.task, action, output=output, user=user, attempts=blocked.attempts)
        except Refused as refusal:
            return str(refusal)
        return None

    listed = list(tasks)
    refusals = await asyncio.gather(*map(resolve, listed))
    return {blocked: refusal for blocked, refusal in zip(listed, refusals, strict=True) if refusal}
