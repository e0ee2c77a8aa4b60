"""Durable orchestration for multi-agent AI systems."""

from importlib import import_module
from typing import TYPE_CHECKING

from callsheet.errors import (
    NotFound,
    Permanent,
    Refused,
    RunBlocked,
    RunFailed,
    StoreError,
    Transient,
    Unknown,
    WouldRepeat,
)

if TYPE_CHECKING:
    from callsheet.adapters import adapt
    from callsheet.adapters.mcp_tools import mcp_tools
    from callsheet.config import Config
    from callsheet.engine import Engine
    from callsheet.executors.context import Context, context
    from callsheet.flow.artifact import Artifact
    from callsheet.flow.builder.agents import agent, planner, supervisor
    from callsheet.flow.builder.approvals import Decision, approval
    from callsheet.flow.builder.containers import block, branch, loop, race
    from callsheet.flow.builder.containers import map as map
    from callsheet.flow.builder.expressions import (
        and_,
        contains,
        expr,
        feedback,
        if_else,
        index,
        is_none,
        is_not_none,
        not_,
        or_,
        present,
        shared,
    )
    from callsheet.flow.builder.expressions import format as format
    from callsheet.flow.builder.expressions import len as len
    from callsheet.flow.builder.leaves import http, sleep, wait
    from callsheet.flow.builder.leaves import set as set
    from callsheet.flow.builder.members import tool
    from callsheet.flow.faults import FlowError
    from callsheet.flow.steps import Step, step
    from callsheet.operations.handle import RunHandle
    from callsheet.reading.feed import EventFilter
    from callsheet.runnable import Flow, flow, load
    from callsheet.triggers.asking import ask

# `map`, `set`, `len` and `format` are left out, so that a star import keeps Python's own.
__all__ = [
    "Artifact",
    "Config",
    "Context",
    "Decision",
    "Engine",
    "EventFilter",
    "Flow",
    "FlowError",
    "NotFound",
    "Permanent",
    "Refused",
    "RunBlocked",
    "RunFailed",
    "RunHandle",
    "Step",
    "StoreError",
    "Transient",
    "Unknown",
    "WouldRepeat",
    "adapt",
    "agent",
    "and_",
    "approval",
    "ask",
    "block",
    "branch",
    "contains",
    "context",
    "expr",
    "feedback",
    "flow",
    "http",
    "if_else",
    "index",
    "is_none",
    "is_not_none",
    "load",
    "loop",
    "mcp_tools",
    "not_",
    "or_",
    "planner",
    "present",
    "race",
    "shared",
    "sleep",
    "step",
    "supervisor",
    "tool",
    "wait",
]  # fmt: skip

_NAMES_BY_MODULE = {
    "adapters": "adapt mcp_tools",
    "config": "Config",
    "engine": "Engine",
    "reading.feed": "EventFilter",
    "operations.handle": "RunHandle",
    "executors.context": "Context context",
    "flow.artifact": "Artifact",
    "flow.builder.agents": "agent planner supervisor",
    "flow.builder.containers": "block branch loop map race",
    "flow.builder.expressions": "and_ contains expr feedback format if_else index is_none is_not_none len not_ or_ "
    "present shared",
    "flow.builder.approvals": "Decision approval",
    "flow.builder.leaves": "http set sleep wait",
    "flow.builder.members": "tool",
    "flow.faults": "FlowError",
    "flow.steps": "Step step",
    "runnable": "Flow flow load",
    "triggers.asking": "ask",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

if not TYPE_CHECKING:  # a type checker would otherwise accept any misspelt name
    # The first import of the `flow` package binds its name here. Get that over with, so the decorator can have it.
    import_module("callsheet.flow")
    del globals()["flow"]

    def __getattr__(name: str) -> object:
        """Imports each name on first use, which keeps `import callsheet` quick."""
        if name not in _HOMES:
            raise AttributeError(f"module 'callsheet' has no attribute '{name}'")
        globals()[name] = getattr(import_module(f"callsheet.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__all__, *_HOMES})
