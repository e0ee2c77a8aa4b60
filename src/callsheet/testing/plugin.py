"""The pytest plugin."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from callsheet.testing.harness import Harness


@pytest.fixture
def callsheet_harness() -> Iterator[Harness]:
    """A `callsheet.testing.Harness` with an empty database of its own."""
    from callsheet.testing.harness import Harness

    with Harness() as harness:
        yield harness
