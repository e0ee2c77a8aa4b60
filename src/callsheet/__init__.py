"""Durable orchestration for multi-agent AI systems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from callsheet.errors import NotFound, Permanent, Refused, RunBlocked, RunFailed, StoreError, Transient, Unknown

if TYPE_CHECKING:
    from callsheet.config import Config
    from callsheet.engine.engine import Engine
    from callsheet.engine.handle import RunHandle
    from callsheet.executors.context import Context, context
    from callsheet.flow.steps import Step, step

_HOMES = {
    "config": ["Config"],
    "engine.engine": ["Engine"],
    "engine.handle": ["RunHandle"],
    "executors.context": ["Context", "context"],
    "flow.steps": ["Step", "step"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"callsheet.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'callsheet' has no attribute '{name}'")
