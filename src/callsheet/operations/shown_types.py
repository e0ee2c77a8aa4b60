"""The Python types that a flow declares for the data which an approval shows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from callsheet.core import provenance
from callsheet.core.provenance import GIVEN, ITEM, Fields, Place, Source
from callsheet.flow.faults import Where
from callsheet.flow.hint_parts import parts_at
from callsheet.flow.nodes import Approval, Call, FlowBlock, Wait, Work
from callsheet.flow.rules import Rules
from callsheet.flow.teams import Gate, Team


class ShownTypes:
    def __init__(self, approval: Place, rules: Rules) -> None:
        self._approval, self._rules = approval, rules
        self._found: dict[Fields, list[Any]] = {}

    def possible(self, at: Where) -> list[Any]:
        """Types among which is that of the part at this place, if it has one."""
        fields = tuple(ITEM if isinstance(key, int) else key for key in at)
        if fields not in self._found:
            self._found[fields] = [hint for source in self._sources(fields) for hint in self._declared(*source)]
        return self._found[fields]

    def returned(self, at: Where) -> Iterator[Any]:
        """Those that the steps which give that part declare for it."""
        for place, fields in self._sources(tuple(ITEM if isinstance(key, int) else key for key in at)):
            if isinstance(place.node, Call) and fields == provenance.keys_of(fields):
                yield from parts_at(self._rules.hints_of(place.node).get("return"), fields, exactly=True)

    def _sources(self, fields: Fields) -> set[Source]:
        found, wanted = set[Source](), [(self._approval, ("value", *fields))]
        while wanted:
            place, fields = source = wanted.pop()
            if source not in found:
                found.add(source)
                if isinstance(place.node, Approval) and fields[:1] in ((), ("value",)):
                    wanted += provenance.reads(place.outer, place.key, place.node.show.source, fields[1:])
                wanted += provenance.copied_by(place, fields)
        return found

    def _declared(self, place: Place, fields: Fields) -> Iterator[Any]:
        node, outer, keys = place.node, place.outer, provenance.keys_of(fields)
        if isinstance(node, Call) and (hint := self._rules.hints_of(node).get("return")):
            yield from parts_at(hint, keys)
        elif node is GIVEN and place.key == "input":
            yield from self._rules.input_hints(keys)
        is_planned = outer is not None and isinstance(outer.node, Team) and place.key == 0
        if is_planned or (isinstance(node, Work | Wait | Team) and not isinstance(node, Call)):
            yield from self._rules.result_hints
        if isinstance(node, Approval) and outer and isinstance(outer.node, Gate) and place.key == "approval":
            if isinstance(tool := outer.node.nodes["call"], Call):
                for name, hint in self._rules.hints_of(tool).items():
                    if name != "return" and keys[1:2] in ((), (name,)):
                        yield from parts_at(hint, keys[2:])
            yield from self._taken(Place(outer, "call", tool))
        yield from self._taken(place)

    def _taken(self, place: Place | None) -> Iterator[Any]:
        """Data may have got its class on the way into a sub-flow."""
        while place is not None:
            if isinstance(place.node, FlowBlock) and place.outer and (called := self._rules.flows.get(place.node.name)):
                yield from called.input_hints(())
            place = place.outer
