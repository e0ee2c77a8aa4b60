"""Finds the `${...}` in a string and parses each into a syntax tree."""

from __future__ import annotations

import ast
import keyword
import re
from dataclasses import dataclass
from typing import Any

from callsheet.flow.faults import lookalike_fix

MAX_LENGTH = 10_000
MAX_NESTING = 100

_OPENING = re.compile(r"\$\$\{|\$\{")
_TOKEN = re.compile(
    r"""(?P<text>'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*")"""
    r"""|[0-9][0-9_]*\.?|\.\s*(?P<field>[^\W\d]\w*)|\w+|.""",
    re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
JSON_WORDS = {"true": True, "false": False, "null": None}
_HINTS = {
    "&&": "Write 'and' for '&&'.",
    "||": "Write 'or' for '||'.",
    "${": "Inside an expression, write a name without '${...}'.",
    "?": "Write 'x if condition else y', or 'x or default'.",
    "===": "Write '==' to compare.",
}


Operands = dict[str, dict[str, Any]]
WHOLE = "0"  # the place of the expression itself, in `operands_of`
ADVICE = "advice"  # among operands, what to add to an error
UNNAMED = "unnamed"  # among operands, for a result that goes where the names of its classes do not belong


class ExpressionError(ValueError):
    """An expression cannot be parsed or evaluated. The message gives the cause and the fix."""


@dataclass(frozen=True, slots=True)
class Expression:
    text: str
    tree: ast.expr

    def explain(self, cause: object) -> str:
        return f"in ${{{shorten(self.text)}}}: {cause}"


class Typed(str):
    """Text with expressions in it, and what the checker found of their operands.

    `operands` gives for each expression's text the shape of each operand that needs one, by its place in `operands_of`.
    """

    __slots__ = ("operands",)
    operands: Operands

    def __new__(cls, text: str, operands: Operands) -> Typed:
        typed = super().__new__(cls, text)
        typed.operands = operands
        return typed


def is_unset(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "unset"


def part_of_text(whole: str, expression: Expression) -> str:
    """One expression of a text, as a text of its own."""
    text = f"${{{expression.text}}}"
    return Typed(text, whole.operands) if isinstance(whole, Typed) else text


def operands_of(expression: Expression) -> dict[ast.expr, str]:
    """Numbers the parts of an expression. Stored flows hold these numbers, so the order must never change."""
    parts = (part for part in ast.walk(expression.tree) if isinstance(part, ast.expr))
    return {part: str(place) for place, part in enumerate(parts)}


def shorten(text: str, length: int = 80) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def spell(node: ast.AST) -> str:
    """Part of an expression, for a message."""
    return shorten(ast.unparse(node), 60)


def split(text: str) -> list[str | Expression]:
    """The literal pieces and the expressions of `text`, in order. No piece is empty."""
    parts: list[str | Expression] = []
    position = 0
    while opening := _OPENING.search(text, position):
        parts.append(text[position : opening.start()])
        if opening.group() == "$${":
            parts.append("${")
            position = opening.end()
        else:
            masked = _scan(text, opening.end())
            position = opening.end() + len(masked) + 1
            parts.append(_parse(text[opening.end() : position - 1], masked))
    parts.append(text[position:])
    return [part for part in parts if part]


def _scan(text: str, start: int) -> str:
    """The expression that begins at `start`, with fields such as `.from` masked so that Python will parse them."""
    pieces: list[str] = []
    expected = ["}"]
    cause = "the closing '}' is missing. For a literal '${', write '$${'"
    if len(text) - start > MAX_LENGTH:
        cause = f"there is no closing '}}' within {MAX_LENGTH:,} characters, the limit for one expression"
    for token in _TOKEN.finditer(text, start, start + MAX_LENGTH + 1):
        piece = token.group()
        if piece in _CLOSERS:
            expected.append(_CLOSERS[piece])
        elif piece in (")", "]", "}"):
            if piece != (closer := expected.pop()):
                cause = f"found '{piece}' where '{closer}' was expected"
                break
            if not expected:
                return "".join(pieces)
        elif piece in ("'", '"', "#"):
            cause = "an expression cannot hold a comment" if piece == "#" else f"the quote {piece} is never closed"
            break
        elif keyword.iskeyword(field := token["field"] or ""):
            piece = piece.removesuffix(field) + "_" * len(field)
        pieces.append(piece)
    raise ExpressionError(f"in ${{{shorten(text[start:])}: {cause}")


def _parse(text: str, masked: str) -> Expression:
    if not text.strip():
        raise ExpressionError("${} is empty. Put an expression in it, or write '$${' for a literal '${'")
    try:
        # The brackets let an expression span lines.
        tree = ast.parse(f"({masked})", mode="eval").body
        tree = _AsWritten(f"({text})").visit(tree)
    except (RecursionError, MemoryError):
        cause = f"it is nested more than {MAX_NESTING} levels deep. Split it over several `set` nodes"
    except SyntaxError as error:
        hint = next((hint for mark, hint in _HINTS.items() if mark in text), "Expressions are a subset of Python.")
        cause = f"{error.msg.rstrip('.')}. {lookalike_fix(error.msg) or hint}"
    except ValueError:
        cause = "it holds a NUL or a lone surrogate. Write NUL as '\\x00' inside quotes"
    else:
        return Expression(text, tree)
    raise ExpressionError(f"in ${{{shorten(text)}}}: {cause}")


class _AsWritten(ast.NodeTransformer):
    """Restores names from the source: Python folds them to NFKC, but keys in data are not folded."""

    def __init__(self, source: str) -> None:
        self._lines = source.encode().splitlines()
        self._depth = 0

    def visit(self, node: ast.AST) -> ast.expr:
        levels = 1 + len(getattr(node, "generators", ()))  # each `for` of a comprehension is a nested loop
        self._depth += levels
        if self._depth > MAX_NESTING:
            raise RecursionError
        visited: ast.expr = super().visit(node)
        self._depth -= levels
        return visited

    def _source(self, node: ast.expr | ast.arg, start: int) -> str:
        return self._lines[(node.end_lineno or 1) - 1][start : node.end_col_offset].decode()

    def visit_Name(self, node: ast.Name) -> ast.expr:
        node.id = self._source(node, node.col_offset)
        return ast.Constant(JSON_WORDS[node.id]) if node.id in JSON_WORDS else node

    def visit_arg(self, node: ast.arg) -> ast.arg:
        node.arg = self._source(node, node.col_offset)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.attr = self._source(node, 0).rpartition(".")[2].strip()
        node.value = self.visit(node.value)
        return node
