"""Loads the watch of each framework that the process has imported, or that it imports later, even during a turn."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextvars import ContextVar
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A tool or node may run an agent of another framework. Each is known by a module that only it has.
_WATCHES = {
    "pydantic_ai.agent": "pydantic_watch",
    "pydantic_ai.mcp": "pydantic_mcp_watch",
    "agents.run_internal": "openai_watch",
    "langgraph.pregel": "graph_watch",
    "concurrent.futures": "thread_watch",
}
_PACKAGES = ("pydantic_ai", "agents", "langgraph")
_is_importing = ContextVar("callsheet.is_importing", default=False)


def watch_frameworks() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _load_watches()


def _load_watches() -> None:
    token = _is_importing.set(True)
    try:
        for module, watch in _WATCHES.items():
            if module in sys.modules:
                import_module(f"callsheet.adapters.{watch}")
    finally:
        _is_importing.reset(token)


class _Finder(MetaPathFinder):
    """A watch needs its framework whole, so it waits for the end of the outermost import of the framework's modules."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _PACKAGES or _is_importing.get():
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _ThenWatch(spec, spec.loader)
        return spec


class _ThenWatch(Loader):
    def __init__(self, spec: ModuleSpec, loader: Loader) -> None:
        self._spec, self._loader = spec, loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        token = _is_importing.set(True)
        try:
            self._loader.exec_module(module)
        finally:
            _is_importing.reset(token)
        _load_watches()


_FINDER = _Finder()
