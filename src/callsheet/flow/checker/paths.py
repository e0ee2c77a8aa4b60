"""Which fields of which names a piece of text reads."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from callsheet.flow.expression_compiler import compile_expression
from callsheet.flow.expression_syntax import Expression, split
from callsheet.flow.faults import Where


def paths_read(text: str) -> list[Where]:
    """Each path stops where it is no longer constant: `a.b[i].c` gives `("a", "b")` and `("i",)`."""
    paths: list[Where] = []
    for part in split(text):
        if isinstance(part, Expression):
            free: set[str] = set()
            compile_expression(part, free)
            paths += (path for path in _paths(part.tree, ()) if path[0] in free)
    return list(dict.fromkeys(paths))


def overlap(one: Where, other: Where) -> bool:
    """Whether one path is the other, or a part of it."""
    return one[: len(other)] == other[: len(one)]


def _paths(node: ast.AST, fields: Where) -> Iterator[Where]:
    match node:
        case ast.Name(name):
            yield (name, *fields)
        case ast.Attribute(owner, str() as key) | ast.Subscript(owner, ast.Constant(str() | int() as key)):
            yield from _paths(owner, (key, *fields))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _paths(child, ())
