"""Which of Python's syntax an expression may use, and what to write in place of the rest."""

from __future__ import annotations

import ast

from callsheet.errors import did_you_mean
from callsheet.flow.expression_functions import FUNCTIONS
from callsheet.flow.expression_operators import ARITHMETIC, storable
from callsheet.flow.expression_syntax import Expression, ExpressionError, spell
from callsheet.flow.values import find_unstorable

Comprehension = ast.ListComp | ast.GeneratorExp | ast.DictComp

_PLAIN = ast.Name | ast.Attribute | ast.Subscript | ast.BoolOp | ast.IfExp | ast.List | ast.Tuple | ast.Dict
_INSTEAD: dict[type[ast.AST], str] = {
    ast.JoinedStr: "Put ${...} straight into the text, or join pieces with + and str().",
    ast.Set: "JSON has no sets: write a list.",
    ast.SetComp: "JSON has no sets: write unique([...]).",
    ast.Lambda: "A lambda of one argument may only be the key= of sorted, min or max.",
    ast.NamedExpr: "Name the value with a `set` node.",
    ast.Starred: "'*' may only spread into a list.",
    ast.BinOp: "Write 'and' or 'or' for logic, '**' for a power, and {**a, **b} to merge.",
}


def check_grammar(expression: Expression) -> None:
    try:
        _check(expression.tree, None)
    except ExpressionError as error:
        raise ExpressionError(expression.explain(error)) from None


def _check(node: ast.AST, parent: ast.AST | None) -> None:
    if isinstance(node, ast.expr) and not _allowed(node, parent):
        fix = _INSTEAD.get(type(node), "Do this in a step.")
        raise ExpressionError(f"{spell(node)} is not allowed in an expression. {fix}")
    if isinstance(node, ast.Call):
        _check_call(node)
    elif isinstance(node, ast.Compare):
        _check_identity(node)
    elif isinstance(node, ast.comprehension):
        _check_loop(node)
    elif isinstance(node, ast.Constant) and (problem := find_unstorable(node.value, "a literal")):
        raise ExpressionError(problem)
    for child in ast.iter_child_nodes(node):
        _check(child, node)


def _allowed(node: ast.expr, parent: ast.AST | None) -> bool:
    match node:
        case ast.Constant(value):
            return value is None or isinstance(storable(value), str | int | float)
        case ast.BinOp(op=op):
            return type(op) in ARITHMETIC
        case ast.UnaryOp(op=op):
            return not isinstance(op, ast.Invert)
        case ast.Starred():
            return isinstance(parent, ast.List | ast.Tuple)
        case ast.Slice():
            return isinstance(parent, ast.Subscript)
        case ast.Lambda(ast.arguments([], [_], None, [], _, None, [])):
            return isinstance(parent, ast.keyword) and parent.arg == "key"
    return isinstance(node, _PLAIN | Comprehension | ast.Call | ast.Compare)


def _check_call(node: ast.Call) -> None:
    if isinstance(node.func, ast.Attribute):
        method = FUNCTIONS.get(node.func.attr)
        fix = f"Call the function {method.usage}." if method else "Do this in a step."
        raise ExpressionError(f"{spell(node.func)}() calls a method, but a dot only looks up a key. {fix}")
    name = spell(node.func)
    if name not in FUNCTIONS:
        fix = did_you_mean(name, FUNCTIONS) or f" The functions are {', '.join(sorted(FUNCTIONS))}."
        raise ExpressionError(f"there is no function '{name}'.{fix}")
    function = FUNCTIONS[name]
    count = len(node.args)
    if count < len(function.takes) - function.optional or (count > len(function.takes) and not function.repeats):
        raise ExpressionError(f"{name}() cannot take {count} argument{'s' * (count != 1)}. Usage: {function.usage}")
    for keyword in node.keywords:
        if keyword.arg not in function.keywords:
            raise ExpressionError(f"{name}() takes no {keyword.arg or '**'} by name. Usage: {function.usage}")
        if keyword.arg == "key" and not isinstance(keyword.value, ast.Lambda):
            raise ExpressionError("key= takes a lambda, as in key=lambda row: row.score")


def _check_identity(node: ast.Compare) -> None:
    for op, right in zip(node.ops, node.comparators, strict=True):
        singleton = isinstance(right, ast.Constant) and isinstance(right.value, bool | None)
        if isinstance(op, ast.Is | ast.IsNot) and not singleton:
            raise ExpressionError(
                f"'is' compares only with None, True or False. Write '==' to compare with {spell(right)}"
            )


def _check_loop(node: ast.comprehension) -> None:
    named = all(isinstance(part, ast.Name | ast.Tuple | ast.List | ast.Store) for part in ast.walk(node.target))
    if node.is_async or not named:
        raise ExpressionError("a comprehension takes plain names, as in [x for x in xs] or [k for k, v in items(d)]")
