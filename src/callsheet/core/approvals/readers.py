"""Whether anything may read an approval's `value`. If nothing does, an edit would be signed and then ignored.

It is worked out from the compiled nodes, so it holds for a flow however long ago that was stored.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import lru_cache
from itertools import pairwise
from typing import Final

from callsheet.core.structure import attachments
from callsheet.core.task import Task
from callsheet.flow.checker.paths import paths_read
from callsheet.flow.expression_syntax import Expression, split
from callsheet.flow.faults import Where
from callsheet.flow.nodes import Block, Case, Escalation, FlowBlock, Level, Loop, Map, Node, Set
from callsheet.flow.teams import Gate, Member, Team
from callsheet.flow.template import Template
from callsheet.flow.values import Json
from callsheet.paths import ATTACHMENTS, REVIEW, Key

_ANY_ITEM: Final = -1


class _Read(Exception):
    """Something reads it, so there is no need to follow it further."""


def is_value_read(task: Task, *, in_output: bool) -> bool:
    """`in_output` says whether it counts that the whole outcome is in the run's output."""
    line = [task, *task.ancestors()]
    # All items of a map are alike, and share an entry in the cache.
    return _is_read(tuple((each.node, 0 if isinstance(each.key, int) else each.key) for each in line), in_output)


def reads_previous(loop: Loop) -> bool:
    return any(path[0] == "previous" for written in _written(loop.do) for path in paths_in(written))


def paths_in(written: Json) -> list[Where]:
    """What a template's source reads."""
    if isinstance(written, dict | list):
        return [
            path for part in (written.values() if isinstance(written, dict) else written) for path in paths_in(part)
        ]
    return paths_read(written) if isinstance(written, str) else []


def compares_sizes(written: Json) -> bool:
    return any(isinstance(each, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for each in _syntax(written))


def compares(written: Json) -> bool:
    return any(isinstance(each, ast.Compare) for each in _syntax(written))


def _syntax(written: Json) -> Iterator[ast.AST]:
    if isinstance(written, dict | list):
        for part in written.values() if isinstance(written, dict) else written:
            yield from _syntax(part)
    for piece in split(written) if isinstance(written, str) else ():
        if isinstance(piece, Expression):
            yield from ast.walk(piece.tree)


def plain_path(written: Json) -> Where | None:
    """The data that it names, if it does no more than that, as `${order.amount}` does."""
    pieces = split(written) if isinstance(written, str) else []
    if len(pieces) != 1 or not isinstance(pieces[0], Expression):
        return None
    tree = pieces[0].tree
    while isinstance(tree, ast.Attribute) or (isinstance(tree, ast.Subscript) and isinstance(tree.slice, ast.Constant)):
        tree = tree.value
    return next(iter(paths_read(written)), None) if isinstance(tree, ast.Name) else None


@lru_cache(maxsize=1024)
def _is_read(line: tuple[tuple[Node, Key], ...], in_output: bool) -> bool:
    """Follows the value outwards. `places` is where it lies in the output of the node that has been reached."""
    places: list[Where] = [("value",)]
    try:
        for (node, key), (parent, _) in pairwise(line):
            if key == REVIEW or (isinstance(parent, Gate | Team) and key not in ATTACHMENTS):
                return True
            _require_unread(_written((node.review, node.compensate)), _under("result", places))
            if not (places := places if key in ATTACHMENTS else _in_parent(parent, key, places)):
                return False
    except _Read:
        return True
    return in_output


def _in_parent(parent: Node, key: Key, places: list[Where]) -> list[Where]:
    if isinstance(parent, Block):
        return _in_block(parent, _under(key, places))
    if isinstance(parent, Loop):
        _require_unread([parent.until.source] if parent.until else [], _under("result", places))
        _require_unread(_written(parent.do), _under("previous", places))
    return _under(_ANY_ITEM, places) if isinstance(parent, Map) else places


def _in_block(block: Block, places: list[Where]) -> list[Where]:
    """`places` begin with a node's name. A `set` that copies the whole outcome only gives it another."""
    pending, leaving = list(places), []
    while pending:
        place = pending.pop()
        leaving += _copies(block.output.source, place)
        for name in block.dependants[str(place[0])]:
            reader = block.nodes[name]
            if isinstance(reader, Set) and not attachments(reader):
                _require_unread([reader.when.source] if reader.when else [], [place])
                copies = [copy for copy in _under(name, _copies(reader.value.source, place)) if copy not in places]
                places, pending = places + copies, pending + copies
            else:
                _require_unread(_written(reader), [place])
    return leaving


def _copies(written: Json, place: Where) -> list[Where]:
    """Where the value lies in what `written` gives. Any use of it but as part of a copy is a read."""
    if isinstance(written, dict):
        return [copy for key, part in written.items() for copy in _under(key, _copies(part, place))]
    if isinstance(written, list):
        return [copy for part in written for copy in _under(_ANY_ITEM, _copies(part, place))]
    path = plain_path(written)
    if path and len(path) < len(place) and _meets(path, place):
        return [place[len(path) :]]
    _require_unread([written], [place])
    return []


def _require_unread(sources: Iterable[Json], places: list[Where]) -> None:
    if any(_meets(path, place) for source in sources for path in paths_in(source) for place in places):
        raise _Read


def _meets(path: Where, place: Where) -> bool:
    pairs = zip(path, place, strict=False)
    return all(read == part or (part == _ANY_ITEM and isinstance(read, int)) for read, part in pairs)


def _under(key: Key, places: list[Where]) -> list[Where]:
    return [(key, *place) for place in places]


def _written(part: object) -> Iterator[Json]:
    """The sources of all templates at or below a node that can see the names around it."""
    if isinstance(part, Template):
        yield part.source
    elif isinstance(part, tuple):
        for each in part:
            yield from _written(each)
    elif isinstance(part, Node | Level | Escalation | Case | Member):
        inside = ("nodes", "output", "shared") if isinstance(part, FlowBlock) else ()  # a scope of its own
        yield from _written(tuple(getattr(part, field.name) for field in fields(part) if field.name not in inside))
    elif isinstance(part, dict):
        yield from _written(tuple(part.values()))
