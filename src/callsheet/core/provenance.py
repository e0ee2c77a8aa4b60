"""Where a value comes from, as far as the flow itself says.

It is followed through `set` nodes, `shared`, containers' outputs, a map's items, a loop's rounds and a sub-flow's
inputs, but not through steps: what those make of it is unknown.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import count, pairwise, takewhile
from typing import NamedTuple, TypeAlias

from callsheet import paths
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.approval_order import parts
from callsheet.flow.expression_syntax import Expression, split
from callsheet.flow.nodes import Block, Branch, FlowBlock, Loop, Map, Node, Race, Set, Work
from callsheet.flow.teams import ARGS, Gate, Team
from callsheet.flow.template import Template
from callsheet.flow.values import Json
from callsheet.paths import ATTACHMENTS, COMPENSATE, FALLBACK, REVIEW, Key

# The keys that are taken from a value, in turn. None at all means that it is passed on whole.
Fields: TypeAlias = tuple[object, ...]
Reader: TypeAlias = Callable[[Fields], Iterator[tuple[str, Fields]]]

# Any item or field; and four ends, at which a value is compared or negated, tested for null, counted, or else used.
ITEM, TESTED, NULL_TESTED, LENGTH, USED = object(), object(), object(), object(), object()
UNTIL = "/until"  # the key at which a loop's condition is written
_DEEPEST = 5  # fields that are followed into an earlier round
GIVEN = Node()  # stands for a flow's input or shared values


class Place(NamedTuple):
    """A node where it stands in the flow. All items of a map, rounds of a loop and calls of a member share one."""

    outer: Place | None
    key: Key
    node: Node

    def is_within(self, other: Place) -> bool:
        return self == other or (self.outer is not None and self.outer.is_within(other))


# A node, and what is taken of its output.
Source: TypeAlias = tuple[Place, Fields]


class Condition(NamedTuple):
    """An expression that is written at `key` of `around`. `fields` is TESTED where it counts only by not holding."""

    around: Place | None
    key: Key
    template: Template
    fields: Fields = ()

    def reads(self) -> Iterator[Source]:
        return reads(self.around, self.key, self.template.source, self.fields)

    def reads_of(self, name: str, fields: Fields) -> Iterator[Source]:
        return _meant_by(self.around, self.key, name, fields)

    def origins(self) -> set[Source]:
        return origins(list(self.reads()))


def name_of(place: Place) -> str:
    return "" if place.outer is None else paths.join(name_of(place.outer), place.key)


def within(place: Place) -> Iterator[Place]:
    """It and all that can run below it."""
    yield place
    node = place.node
    keys: Iterable[Key] = node.nodes if isinstance(node, Block) else count()
    if isinstance(node, Team):
        keys = (0, *node.members)
    for key, part in zip(keys, parts(node), strict=False):
        yield from within(Place(place, key, part))
    if node.fallback is not None:
        yield from within(Place(place, FALLBACK, node.fallback))
    if node.compensate is not None:
        yield from within(Place(place, COMPENSATE, node.compensate))
    if node.review is not None:
        yield Place(place, REVIEW, node.review)


def conditions(place: Place) -> Iterator[Condition]:
    """The node's `when`, and each condition around it."""
    while outer := place.outer:
        if isinstance(outer.node, Branch) and isinstance(place.key, int):
            for index, case in enumerate(outer.node.cases[: place.key + 1]):
                if case.when:
                    yield Condition(outer.outer, outer.key, case.when, (TESTED,) if index < place.key else ())
        if when := outer.node.review_if if place.key == REVIEW else place.node.when:
            yield Condition(outer, place.key, when)
        place = outer


def known_from(task: Task) -> dict[Place, list[Task]]:
    """For `tasks_at`: of a map or a loop around `task`, only its own item or round counts."""
    return {place_of(each): [each] for each in task.ancestors()}


def tasks_at(run: Run, place: Place, known: dict[Place, list[Task]]) -> list[Task]:
    """Of a map, each item that has begun. Of a loop, its last round."""
    if place not in known:
        assert place.outer is not None
        parents = tasks_at(run, place.outer, known)
        known[place] = [each for parent in parents for each in run.children(parent, _keys(run, parent, place))]
    return known[place]


def _keys(run: Run, parent: Task, place: Place) -> range | list[Key]:
    if isinstance(parent.node, Team) and place.key in parent.node.members:
        calls = (task.key for task in run.below(parent) if task.parent is parent)
        return [key for key in calls if str(key).partition(":")[0] == place.key]
    if place.key != 0 or not isinstance(parent.node, Map | Loop):
        return [place.key]
    return range(parent.cursor) if isinstance(parent.node, Map) else range(parent.cursor)[-1:]


def until(loop: Place) -> Condition:
    assert isinstance(loop.node, Loop) and loop.node.until
    return Condition(loop, UNTIL, loop.node.until)


def arguments(place: Place) -> Iterator[Source]:
    assert isinstance(place.node, Work)
    return reads(place.outer, place.key, place.node.args.source, ())


def keys_of(fields: Fields) -> Fields:
    """Without their end."""
    return tuple(takewhile(lambda key: key not in (TESTED, NULL_TESTED, LENGTH, USED), fields))


def overlap(keys: Fields, others: Fields) -> bool:
    """Whether one may be the other, or a part of it."""
    return all(one == other or ITEM in (one, other) for one, other in zip(keys, others, strict=False))


def place_of(task: Task) -> Place:
    place = Place(None, "", (task.ancestors() or [task])[-1].node)
    for above, below in pairwise(reversed((task, *task.ancestors()))):
        key = below.key
        if isinstance(above.node, Map | Loop | Team):
            key = 0 if isinstance(key, int) else key.partition(":")[0]
        place = Place(place, key, below.node)
    return place


def origins(wanted: list[Source]) -> set[Source]:
    """`wanted`, and the outputs of which they are copies."""
    found = set(wanted)
    for each in wanted:
        fresh = set(copied_by(*each)) - found
        found |= fresh
        wanted += fresh
    return found


def copied_by(place: Place, fields: Fields) -> Iterator[Source]:
    node = place.node
    if isinstance(node, Set):
        yield from reads(place.outer, place.key, node.value.source, fields)
    elif isinstance(node, Block):
        yield from reads(place, "", node.output.source, fields)
    elif node is GIVEN and place.key == "shared":
        assert place.outer is not None and isinstance(place.outer.node, FlowBlock)
        yield from reads(place.outer, "", place.outer.node.shared.source, fields)
    elif isinstance(node, Map):
        yield Place(place, 0, node.do), _of_item(fields)
    elif isinstance(node, Loop | Branch | Race):
        yield from ((Place(place, index, part), fields) for index, part in enumerate(parts(node)))
    if node.fallback is not None:
        yield Place(place, FALLBACK, node.fallback), fields


def reads(around: Place | None, key: Key, written: Json, fields: Fields) -> Iterator[Source]:
    """The outputs that go into `fields` of a value, which is written at `key` of `around`."""
    if isinstance(written, dict):
        for name, item in written.items():
            if not fields or fields[0] in (name, ITEM):
                yield from reads(around, key, item, fields[1:])
            elif name is ...:
                yield from reads(around, key, item, fields)
    elif isinstance(written, list):
        for item in written:
            yield from reads(around, key, item, _of_item(fields))
    elif isinstance(written, str) and "${" in written:
        pieces = split(written)
        for piece in (piece for piece in pieces if isinstance(piece, Expression)):
            for name, taken in _names(piece.tree, {}, fields if len(pieces) == 1 else (USED,)):
                yield from _meant_by(around, key, name, taken)


def _meant_by(around: Place | None, key: Key, name: str, fields: Fields) -> Iterator[Source]:
    while around is not None:
        node = around.node
        if key in (REVIEW, COMPENSATE) and name == "result":
            yield around, fields
            return
        if key in ATTACHMENTS or isinstance(node, Gate):
            pass
        elif isinstance(node, Block) and name in node.nodes:
            yield Place(around, name, node.nodes[name]), fields
            return
        elif isinstance(node, FlowBlock):
            if name == "input" and node.args is not None:
                yield from reads(around.outer, around.key, node.args.source, fields)
            elif name in ("input", "shared"):
                yield Place(around, name, GIVEN), fields
            return
        elif isinstance(node, Loop) and name == ("result" if key == UNTIL else "previous"):
            # Each round could go a field deeper, without end.
            yield Place(around, 0, node.do), fields if len(fields) <= _DEEPEST else (*fields[: _DEEPEST - 1], USED)
            if node.start and key != UNTIL:
                yield from reads(around.outer, around.key, node.start.source, fields)
            return
        elif isinstance(node, Team) and name == ARGS:
            yield Place(around, 0, node.decider), ()
            return
        elif isinstance(node, Map) and name == node.alias:
            yield from reads(around.outer, around.key, node.items.source, (ITEM, *fields))
            return
        key, around = around.key, around.outer


def _names(tree: ast.AST, bound: Mapping[str, Reader], fields: Fields) -> Iterator[tuple[str, Fields]]:
    """The names that an expression reads, each with what it takes of them if `fields` are taken of its value."""
    match tree:
        case ast.Name(name):
            yield from bound[name](fields) if name in bound else [(name, fields)]
        case ast.Attribute(owner, str() as key) | ast.Subscript(owner, ast.Constant(str() as key)):
            yield from _names(owner, bound, (key, *fields))
        case ast.Subscript(owner, index):
            yield from _names(owner, bound, fields if isinstance(index, ast.Slice) else (ITEM, *fields))
            if isinstance(owner, ast.Call):  # which item comes there may depend on all that it is given
                yield from _names(owner, bound, (USED,))
            yield from _names(index, bound, (USED,))
        case ast.Call(ast.Name("present"), [items]):
            yield from _names(items, bound, fields)
            yield from _names(items, bound, (NULL_TESTED,))
            yield from _names(items, bound, (ITEM, NULL_TESTED))
        case ast.Call(ast.Name("get"), [owner, ast.Constant(str() as key), *defaults]):
            yield from _names(owner, bound, (key, *fields))
            for default in defaults:
                yield from _names(default, bound, fields)
        case ast.Call(ast.Name("len"), [items]):
            yield from _names(items, bound, (LENGTH,))
        case ast.Call(ast.Name("zip" | "enumerate"), lists) if fields == (LENGTH,):
            for items in lists:
                yield from _names(items, bound, fields)
        case ast.Call(ast.Name("list" | "reversed" | "unique"), [items]):
            yield from _names(items, bound, fields)
        case ast.Call(ast.Name("sorted"), [items]) if fields[:1] in ((ITEM,), (LENGTH,)):  # whichever item it is
            yield from _names(items, bound, fields)
        case ast.Call(ast.Name("flatten"), [lists]) if fields[:1] in ((ITEM,), (LENGTH,)):
            yield from _names(lists, bound, (ITEM, *fields))
        case ast.BinOp(one, ast.Add(), other) if fields[:1] in ((ITEM,), (LENGTH,)):
            yield from _names(one, bound, fields)
            yield from _names(other, bound, fields)
        case ast.Compare(value, [_], [ast.Constant(None)]):
            yield from _names(value, bound, (TESTED,))
            yield from _names(value, bound, (NULL_TESTED,))
        case ast.BoolOp(_, values):
            for value in values:
                yield from _names(value, bound, fields)
        case ast.IfExp(test, body, orelse):
            yield from _names(test, bound, (TESTED,))
            yield from _names(body, bound, fields)
            yield from _names(orelse, bound, fields)
        case ast.List(items) | ast.Tuple(items):
            for item in items:
                yield from _names(item, bound, _of_item(fields))
        case ast.Dict(keys, values):
            for written, value in zip(keys, values, strict=True):
                if written is None:
                    yield from _names(value, bound, fields or (USED,))  # another part may replace some of it
                elif not fields or not isinstance(written, ast.Constant) or fields[0] in (written.value, ITEM):
                    yield from _names(written, bound, (USED,))
                    yield from _names(value, bound, fields[1:])
        case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops) | ast.DictComp(_, item, loops):
            for loop in loops:
                yield from _names(loop.iter, bound, (LENGTH,))
                bound = {**bound, **dict(_targets(loop.target, loop.iter, bound))}
                for test in loop.ifs:
                    yield from _names(test, bound, (TESTED,))
            if isinstance(tree, ast.DictComp):
                yield from _names(tree.key, bound, (USED,))
            if fields != (LENGTH,):
                yield from _names(item, bound, _of_item(fields))
        case _:
            is_test = isinstance(tree, ast.Compare) or isinstance(getattr(tree, "op", None), ast.Not)
            for child in ast.iter_child_nodes(tree):
                yield from _names(child, bound, (TESTED if is_test else USED,))


def _targets(target: ast.AST, items: ast.AST, bound: Mapping[str, Reader]) -> Iterator[tuple[str, Reader]]:
    """The names that a comprehension binds, each with the list that it goes through."""
    match target, items:
        case ast.Tuple(targets), ast.Call(ast.Name("zip"), columns) if len(targets) == len(columns):
            for each, column in zip(targets, columns, strict=True):
                yield from _targets(each, column, bound)
        case ast.Tuple([index, each]), ast.Call(ast.Name("enumerate"), [column, *_]):
            yield from _targets(index, ast.List([]), bound)
            yield from _targets(each, column, bound)
        case _:
            source = partial(_names_of_item, items, bound)
            yield from ((each.id, source) for each in ast.walk(target) if isinstance(each, ast.Name))


def _names_of_item(items: ast.AST, bound: Mapping[str, Reader], fields: Fields) -> Iterator[tuple[str, Fields]]:
    return _names(items, bound, (ITEM, *fields))


def _of_item(fields: Fields) -> Fields:
    """What is taken of each item, if `fields` are taken of their list."""
    return fields[1:] if fields[:1] == (ITEM,) else (USED,) if fields else ()
