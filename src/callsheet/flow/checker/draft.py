"""What the checker's passes share: a node as read so far, and the names that a flow may use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from callsheet.flow.definition import Definition
from callsheet.flow.expression_syntax import Operands
from callsheet.flow.faults import Source, Where
from callsheet.flow.rules import Rules
from callsheet.flow.steps import Step
from callsheet.flow.teams import ARGS, ROSTERS
from callsheet.flow.values import JsonObject

UNREADABLE = "_unreadable_"
"""A name of type Any that stands in for an expression whose fault is already reported."""


@dataclass
class Catalog:
    steps: Mapping[str, Step[..., Any]]
    models: Mapping[str, Any]
    flows: Mapping[str, Definition]
    source: Source
    used_steps: dict[str, Step[..., Any]] = field(default_factory=dict)
    used_flows: dict[str, JsonObject] = field(default_factory=dict)
    used_rules: dict[str, Rules] = field(default_factory=dict)
    """Those of the flows that are called directly."""


class Read(NamedTuple):
    """A name and the fields read from it, such as `("review", "approved")`."""

    path: Where
    where: Where
    by: Where = ()
    """For data that is used under another name, where that use is."""


@dataclass(eq=False)
class Draft:
    where: Where
    kind: str | None = None
    spec: JsonObject = field(default_factory=dict)
    written: frozenset[str] = frozenset()
    """The keys in the document, with those that `spec` leaves out."""
    unsafe: bool = False
    children: dict[Where, Draft] = field(default_factory=dict)
    """The nodes directly inside this one, by their place in it, such as `("branch", 0, "do")`."""
    reads: list[Read] = field(default_factory=list)
    """What this node's own keys read."""
    after: list[Read] = field(default_factory=list)
    broken: set[Where] = field(default_factory=set)
    """Places in this node that could not be read, and so are missing from `spec`."""
    misreads: bool = False
    """Whether it names something that does not exist, and so may lack a link that its author meant."""
    order: list[str] = field(default_factory=list)
    """A block's nodes, each after those that it needs."""
    team: dict[str, Draft] = field(default_factory=dict)
    """The children that this node's decider may call, by name."""
    is_member: bool = False
    """Whether a decider gives the inputs that `with` leaves out."""
    conditions: dict[Where, JsonObject] = field(default_factory=dict)
    """The type of each sound condition."""
    operands: dict[Where, Operands] = field(default_factory=dict)
    """What the texts at these places need to know of their operands' types."""

    @property
    def members(self) -> dict[str, Draft]:
        """A block's named nodes."""
        return {str(place[1]): child for place, child in self.children.items() if place[0] == "nodes"}

    def walk(self) -> Iterator[Draft]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def is_doubtful(self) -> bool:
        return any(node.broken or node.misreads for node in self.walk())

    def reads_under(self, *place: str | int) -> list[Read]:
        prefix = (*self.where, *place)
        return [read for read in self.reads if read.where[: len(prefix)] == prefix]

    def binds(self, name: str | int, where: Where) -> bool:
        """Whether `name`, read at `where` inside this node, means one of this node's nodes, its item or its `args`."""
        key = where[len(self.where)]
        if key in ("nodes", "output"):
            return ("nodes", name) in self.children
        if key == self.kind and key in ROSTERS:
            return name == ARGS and where[len(self.where) + 1] == ROSTERS[key]
        return self.kind == "map" and key == "do" and name == self.spec.get("as", "item")

    def free_reads(self) -> list[Read]:
        """What this node, or anything inside it, reads or runs after outside itself."""
        inside = (read for child in self.children.values() for read in child.free_reads())
        return [read for read in (*self.reads, *self.after, *inside) if not self.binds(read.path[0], read.where)]
