"""Tells a turn that failed part way from one whose only piece of work failed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from callsheet.errors import Unknown


class PartlyDone(Unknown):
    """Its cause ended a turn in which other work may have had its effect."""


@dataclass
class Effects:
    """The tools or graph nodes of one turn."""

    started: int = 0
    any_finished: bool = False

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """An error speaks only for the work that raised it, whatever its class."""
        try:
            yield
        except Exception as error:
            if self.any_finished or self.started > 1:
                raise PartlyDone(f"{type(error).__name__}: {error}, after other work in this turn had run") from error
            raise
