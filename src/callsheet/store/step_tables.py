"""The tables that steps write to. Their rows commit with the step's result."""

from callsheet.store.dialect import Table

# Part of the first migration.
STEP_SCHEMA = "create table memories (namespace {text} not null, key {text} not null, primary key (namespace, key))"
STEP_TABLES: dict[str, Table] = {}
