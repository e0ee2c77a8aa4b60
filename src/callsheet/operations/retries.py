"""Retrying a stored run."""

from __future__ import annotations

import os
from collections.abc import Collection

from callsheet.catalog.versions import Catalog
from callsheet.core import inputs
from callsheet.operations import relatives
from callsheet.reading import inspection
from callsheet.runtime.requests import Request
from callsheet.store.runs import RunStore


def prepare(
    store: RunStore, catalog: Catalog, id: str, repeat: Collection[str], user: str | None, receipt: str | None = None
) -> Request:
    """The core decides what would be repeated, and refuses it at the commit."""
    kin = relatives.look_up(store, catalog, id)
    given = inputs.Retry(
        user,
        list(repeat),
        kin.writes,
        kin.approved_again,
        relatives.predates_restore(store, inspection.top(store, catalog, id)),
        kin.signers,
    )
    return Request(
        id, given, id=receipt or os.urandom(16).hex(), needs_lock=True, others=kin.members, before=kin.confirm
    )
