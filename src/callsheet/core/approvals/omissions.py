"""The fields that an edit leaves out. A default may stand in for one only where it gives what was shown."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import getitem

from callsheet.core import provenance
from callsheet.core.approvals.changes import is_same
from callsheet.core.task import Task
from callsheet.core.teams import gates
from callsheet.errors import Refused
from callsheet.flow import unset
from callsheet.flow.faults import Where, spelt
from callsheet.flow.nodes import Approval, Block, Call, FlowBlock
from callsheet.flow.schema_parts import field_of, is_closed
from callsheet.flow.teams import Team
from callsheet.flow.values import CLASS_KEY, Json, JsonObject

_ABSENT = object()


def completed(task: Task, node: Approval, shown: Json, given: Json) -> Json:
    """`given`, which fits its type, with what it leaves out as it was shown. Raises Refused if that would differ."""
    return _Edit(task, node, shown, given).complete(given, [shown], ())


class _Edit:
    def __init__(self, task: Task, node: Approval, shown: Json, given: Json) -> None:
        self._task, self._shown, self._fixed = task, shown, gates.fixed_fields(task)
        self._schemas: dict[int, JsonObject] = {}  # by the id of each object, since a union's member depends on it
        node.editable.with_objects(given, "value", lambda schema, part, _: self._note(schema, part))

    def _note(self, schema: JsonObject, part: JsonObject) -> None:
        self._schemas[id(part)] = schema

    def complete(self, given: Json, shown: list[Json], at: Where) -> Json:
        """`shown` is each part that this may be an edit of: nothing says which item of a list has become which."""
        if isinstance(given, list):
            items = [item for each in shown if isinstance(each, list) for item in each]
            kept = set(map(repr, items))
            return [
                item if repr(item) in kept else self.complete(item, items, (*at, index))
                for index, item in enumerate(given)
            ]
        if not isinstance(given, dict):
            return given
        schema, records = self._schemas.get(id(given), {}), [each for each in shown if isinstance(each, dict)]
        fields = {}
        for key, item in given.items():
            was = [each[key] for each in records if key in each]
            if not was and "properties" not in schema:  # a mapping's new entry
                was = [other for each in records for other in each.values()]
            fields[key] = item if not at and key in self._fixed else self.complete(item, was, (*at, key))
        filled = dict(self._left_out(schema, given, records, at))
        return unset.marked(fields | filled, {*unset.keys_of(given), *filled})

    def _left_out(
        self, schema: JsonObject, given: JsonObject, records: list[JsonObject], at: Where
    ) -> Iterator[tuple[str, Json]]:
        declared, before = schema.get("properties", {}), _at(self._shown, at)
        for key in dict.fromkeys(key for each in (declared, *records) for key in each):
            if key in given or key == CLASS_KEY or (not at and key in self._fixed):
                continue
            if key not in declared:
                if is_closed(schema) or _is_an_answer(self._task):
                    continue
                if not _is_mapping(schema) and isinstance(before, dict) and key in before:
                    raise _refusal((*at, key), "which was shown", "To clear it, give null or an empty value")
                if key in self._defaulted:
                    raise _refusal((*at, key), "which a step could fill in with a default")
                continue
            was = [each.get(key, _ABSENT) for each in records]
            if "default" in (field := field_of(schema, key) or {}):
                default = field["default"]
                if not was or not all(is_same(each, default) for each in was):
                    raise _refusal((*at, key), "which would go back to its default")
                yield key, default
            elif isinstance(before, dict) and before.keys() == given.keys():
                continue  # an optional field that only other items have
            elif was and was[0] in ([], {}) and all(is_same(each, was[0]) for each in was):
                yield key, was[0]  # whatever a factory would make
            elif not was or any(each is not _ABSENT for each in was):
                raise _refusal((*at, key), "which would go back to its default")

    @cached_property
    def _defaulted(self) -> set[str]:
        """The optional fields that anything in the flow takes, since a mapping may be read as a record."""
        found = set[str]()
        for _, _, node in provenance.within(provenance.place_of(self._task.ancestors()[-1])):
            if isinstance(node, Call | FlowBlock):
                found.update(_optional_fields(node.step.params if isinstance(node, Call) else node.input.schema))
            elif isinstance(node, Team):
                found.update(_optional_fields([member.params.schema for member in node.members.values()]))
        return found


def _is_mapping(schema: JsonObject) -> bool:
    """Whether its keys are data. `dict[str, Any]` is as often a record."""
    return bool(schema.get("patternProperties")) or schema.get("additionalProperties", True) not in (True, {})


def _is_an_answer(task: Task) -> bool:
    """To an adapted agent's question. It need not have the question's fields, and the adapter checks a call's."""
    turn = task.parent and task.parent.parent and task.parent.parent.node
    return isinstance(turn, Block) and isinstance(run := turn.nodes.get("run"), Call) and run.step.resumable is not None


def _at(value: Json, place: Where) -> Json:
    try:
        return reduce(getitem, place, value)
    except (LookupError, TypeError):
        return None


def _optional_fields(schema: Json) -> Iterator[str]:
    """At any depth."""
    if isinstance(schema, dict) and isinstance(fields := schema.get("properties"), dict):
        yield from (name for name in fields if name not in schema.get("required", ()))
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _optional_fields(inner)


def _refusal(at: Where, then: str, fix: str = "Give all of it") -> Refused:
    return Refused(f"The edited value leaves out '{spelt(at)}', {then}. {fix}.")
