"""Where the names in a traced flow are defined."""

from __future__ import annotations

from dataclasses import dataclass, field

from callsheet.flow.builder.misuse import Place
from callsheet.flow.values import JsonObject


class Written(JsonObject):
    """A node's keys, and the line of Python that made it."""

    def __init__(self, keys: JsonObject, place: Place) -> None:
        super().__init__(keys)
        self.place = place


@dataclass(eq=False)
class Scope:
    """The inside of a flow or of a function given to a builder form.

    `binds` are names such as `index`, which hide the same name further out. `copies` maps those that were needed
    past such a scope to the nodes that carry them.
    """

    binds: tuple[str, ...] = ()
    nodes: dict[str, Written] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)
    holds_nodes: bool = True


@dataclass(frozen=True)
class Name:
    text: str
    scope: Scope
