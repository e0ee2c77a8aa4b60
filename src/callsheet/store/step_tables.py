"""The tables that steps write to. Their rows commit with the step's result."""

from callsheet.store.dialect import Table
from callsheet.store.schema import rows_for


def _upserted(name: str, written: str) -> Table:
    """The first column is the key."""
    key, *others = written.split()
    changes = ", ".join(f"{column} = excluded.{column}" for column in others)
    return rows_for(name, written, f"on conflict ({key}) do update set {changes}")


# A null value is a deleted entry. Each write is a new version, whose terms are new rows, so writers share no term row.
MEMORIES = _upserted("memories", "id namespace key version untidy run updated value")
MEMORY_TERMS = rows_for("memory_terms", "term weight version", "on conflict do nothing")
# `hash` is null until the data is whole, and `round` until the task's result is accepted.
ARTIFACTS = _upserted("artifacts", "id run task round name media_type size hash place updated")
ARTIFACT_CHUNKS = rows_for("artifact_chunks", "artifact number body")
CACHED_RESULTS = _upserted("cached_results", "key run expires output")

STEP_TABLES = {table.name: table for table in (MEMORIES, MEMORY_TERMS, ARTIFACTS, CACHED_RESULTS)}
