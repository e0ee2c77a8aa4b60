"""References to stored artifacts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.flow.values import Json
from callsheet.store.artifacts import ArtifactRow, ArtifactStore

if TYPE_CHECKING:
    from callsheet.flow.artifact import Artifact


def reference(row: ArtifactRow) -> Artifact:
    from callsheet.flow.artifact import Artifact  # Pydantic's models are slow to import

    assert row.hash is not None
    return Artifact(name=row.name, media_type=row.media_type, size=row.size, hash=row.hash)


def artifacts_of_task(store: ArtifactStore, run: str, task: str, round: int) -> list[Json]:
    """The references that a task made in the attempt whose result was accepted."""
    return [reference(row).model_dump() for row in store.accepted(run, task, round)]
