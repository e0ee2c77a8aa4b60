"""The tables that steps write to. Their rows commit with the step's result."""

from callsheet.store.dialect import Table
from callsheet.store.schema import columns


def _upserted(name: str, written: str) -> Table:
    """The first column is the key."""
    key, *others = kinds = columns(written)
    changes = ", ".join(f"{column} = excluded.{column}" for column in others)
    return Table(name, kinds, f"on conflict ({key}) do update set {changes}")


# A null value is a deleted entry. Each write is a new version, whose terms are new rows, so writers share no term row.
MEMORIES = _upserted("memories", "id namespace key version untidy:int run updated:real value:blob")
MEMORY_TERMS = Table("memory_terms", columns("term:int weight:int version"), "on conflict do nothing")
# `hash` is null until the data is whole, and `round` until the task's result is accepted.
ARTIFACTS = _upserted("artifacts", "id run task round:int name media_type size:int hash place updated:real")
ARTIFACT_CHUNKS = Table("artifact_chunks", columns("artifact number:int body:blob"))
CACHED_RESULTS = _upserted("cached_results", "key run expires:real output:blob")

STEP_TABLES = {table.name: table for table in (MEMORIES, MEMORY_TERMS, ARTIFACTS, CACHED_RESULTS)}
