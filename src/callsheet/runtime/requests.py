"""An input on its way to the store."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence

from msgspec import Struct

from callsheet.core.inputs import Input
from callsheet.core.run import Run, RunHead
from callsheet.errors import Refused
from callsheet.executors.runner import Attempt
from callsheet.flow.definition import Definition
from callsheet.flow.values import Json
from callsheet.store.dialect import Dialect


class Request(Struct, eq=False):
    run: str
    input: Input
    reply: asyncio.Future[None] | None = None
    id: str | None = None  # a receipt is stored under it, so that applying the input twice is harmless
    id_is_new: bool = False  # made up for this request, so there is no receipt until a try has failed
    head: RunHead | None = None  # the run to create
    flow: Definition | None = None  # of that run
    given: Json = None  # its input, before validators and default factories changed it
    given_receipt: str | None = None  # by which that is known again, if they did
    misfit: Refused | None = None  # why no run may be created with it, though one that has it may go on
    attempt: Attempt | None = None  # the attempt that is reporting
    needs_lock: bool = False  # what is in memory cannot be trusted to answer it
    refusal: Exception | None = None
    failing_since: float | None = None
    # Called in the transaction that would create the run, which needs `needs_lock`. False creates nothing.
    claim: Callable[[Dialect], bool] | None = None
    # Called with the time just before the input is applied, once `others` are locked and loaded too. It may refuse.
    before: Callable[[Mapping[str, Run], Dialect, float], None] | None = None
    others: Collection[str] = ()
    # The starts that are all stored or all refused, this one among them. They share a reply, and need the lock.
    together: Sequence[Request] = ()
