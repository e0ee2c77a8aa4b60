"""The tables that steps write to. Their rows commit with the step's result."""

from callsheet.store.dialect import Table


def _upserted(name: str, key: str, /, **columns: str) -> Table:
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return Table(name, {key: "text", **columns}, f"on conflict ({key}) do update set {changes}")


# A null value is a deleted entry. Each write is a new version, whose terms are new rows, so writers share no term row.
MEMORIES = _upserted(
    "memories",
    "id",
    namespace="text",
    key="text",
    version="text",
    untidy="int",
    run="text",
    updated="real",
    value="blob",
)
MEMORY_TERMS = Table("memory_terms", {"term": "int", "weight": "int", "version": "text"}, "on conflict do nothing")
# `hash` is null until the data is whole, and `round` until the task's result is accepted.
ARTIFACTS = _upserted(
    "artifacts",
    "id",
    run="text",
    task="text",
    round="int",
    name="text",
    media_type="text",
    size="int",
    hash="text",
    place="text",
    updated="real",
)
ARTIFACT_CHUNKS = Table("artifact_chunks", {"artifact": "text", "number": "int", "body": "blob"})
CACHED_RESULTS = _upserted("cached_results", "key", run="text", expires="real", output="blob")

STEP_TABLES = {table.name: table for table in (MEMORIES, MEMORY_TERMS, ARTIFACTS, CACHED_RESULTS)}
