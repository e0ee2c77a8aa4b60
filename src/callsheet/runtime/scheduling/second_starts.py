"""What it means to start a run whose id is taken."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from callsheet.core.inputs import Start
from callsheet.core.run import Run
from callsheet.errors import Clash, Refused
from callsheet.flow.values import Json, decode
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.starts import read_input, receipt_for
from callsheet.store.runs import RunStore


def refuse_another_start(run: Run, request: Request, store: RunStore, batch: Batch) -> None:
    """Starting a run again is harmless if it is the same flow and input."""
    stored, new = run.head, request.head
    assert new is not None
    if stored.flow != new.flow:
        raise Clash(f"Run '{new.id}' already exists, for flow '{stored.flow}'. Use another id.")
    if stored.input == new.input:
        return
    receipt = receipt_for(request.given)
    if receipt in batch.receipts.get(run.id, ()) or store.has_receipt(run.id, receipt):
        return
    if not _is_same_input(run.read(stored.input), request):
        raise Clash(f"Run '{new.id}' already exists with another input. Use another id.")


def refuse_any_clash(starts: Sequence[Request], batch: Batch, store: RunStore) -> None:
    """Before the first of them is applied, in a batch that has loaded those of their runs that exist."""
    for request in starts:
        if (run := batch.runs.get(request.run)) is not None:
            refuse_another_start(run, request, store, batch)
        elif request.run in batch.deleted:
            raise was_deleted(request.run)
        elif request.misfit is not None:
            raise Refused(f"Run '{request.run}': {request.misfit}")


def was_deleted(id: str) -> Clash:
    return Clash(
        f"Run '{id}' has already been run, and then deleted. Starting it again could repeat its effects. "
        "Use another id, or free this one with: callsheet delete RUN --forget"
    )


def _is_same_input(earlier: Json, request: Request) -> bool:
    """Also as today's flow would admit the earlier one, since its types may spell that otherwise."""
    assert request.flow is not None and isinstance(request.input, Start)
    spellings = {receipt_for(request.given), receipt_for(decode(request.input.input))}
    if receipt_for(earlier) in spellings:
        return True
    with suppress(Refused):
        return receipt_for(read_input(request.flow, earlier)[1]) in spellings
    return False
