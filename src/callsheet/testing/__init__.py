"""For testing your own flows: stubs, a virtual clock, and a crash at every commit."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callsheet.testing.crashes import Trial, crash_at_every_commit
    from callsheet.testing.harness import Harness
    from callsheet.testing.runs import HarnessRun
    from callsheet.testing.stubs import Call

__all__ = ["Call", "Harness", "HarnessRun", "Trial", "crash_at_every_commit"]

_HOMES = {
    "Call": "stubs",
    "Harness": "harness",
    "HarnessRun": "runs",
    "Trial": "crashes",
    "crash_at_every_commit": "crashes",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """pytest imports this package for its plugin in every session, so the engine is imported on first use."""
        if name not in _HOMES:
            raise AttributeError(f"module 'callsheet.testing' has no attribute '{name}'")
        return getattr(import_module(f"callsheet.testing.{_HOMES[name]}"), name)
