"""Turns an expression's syntax tree into closures. Nothing is passed to `eval`, and no attribute of data is read."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from callsheet.flow import expression_by_value as by_value
from callsheet.flow.expression_functions import FUNCTIONS, SIZED, wrong_argument
from callsheet.flow.expression_grammar import Comprehension, check_grammar
from callsheet.flow.expression_operators import (
    ARITHMETIC,
    COMPARISONS,
    Frame,
    Run,
    calculate,
    kind,
    read_field,
    read_item,
    read_slice,
    short_circuit,
    wrong_operands,
)
from callsheet.flow.expression_quantities import Shape
from callsheet.flow.expression_syntax import Expression, ExpressionError, is_unset, operands_of, spell
from callsheet.flow.unset import Defaulted, keys_of, marked
from callsheet.flow.values import Json

Slots = dict[str, int]  # the loop variables in scope, and where the frame keeps each

_WITH_TEXT = frozenset({str, list, dict, Defaulted})


def compile_expression(expression: Expression, names: set[str], operands: Mapping[str, Shape] | None = None) -> Run:
    """Adds the expression's free names to `names`. Operands with no shape are computed on as JSON."""
    check_grammar(expression)
    shapes = {node: operands[at] for node, at in operands_of(expression).items() if at in operands} if operands else {}
    # The whole expression has a shape only if it is a condition.
    run = _Compiler(expression, names, shapes).test(expression.tree, {})

    def explained(frame: Frame) -> Json:
        try:
            return run(frame)
        except OverflowError:
            raise ExpressionError(expression.explain("a number is too large")) from None
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise ExpressionError(expression.explain(error)) from None

    return explained


class _Compiler:
    def __init__(self, expression: Expression, names: set[str], shapes: Mapping[ast.expr, Shape]) -> None:
        self._expression = expression
        self._names = names
        self._shapes = shapes
        self._slots = 0

    def test(self, node: ast.expr, slots: Slots) -> Run:
        run = self.compile(node, slots)
        return by_value.tested(run, self._shapes[node]) if node in self._shapes else run

    def compile(self, node: ast.expr, slots: Slots) -> Run:
        match node:
            case ast.Constant() | ast.UnaryOp(_, ast.Constant()) if self._shapes.get(node) == "Decimal":
                digits = self._digits(node)
                return lambda frame: digits
            case ast.Constant(value):
                return lambda frame: value
            case ast.Name(name):
                return self._name(name, slots)
            case ast.Attribute(owner, key):
                return read_field(owner, self.compile(owner, slots), key)
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                bounds = [self.compile(bound or ast.Constant(None), slots) for bound in (lower, upper, step)]
                return read_slice(self._expect(owner, slots, ("list", "str")), bounds)
            case ast.Subscript(owner, index):
                return read_item(owner, self.compile(owner, slots), self.compile(index, slots))
            case ast.BoolOp(op, operands):
                runs, shapes = [self.compile(each, slots) for each in operands], self._shapes_of(*operands)
                if any(shapes):
                    return by_value.short_circuit(list(zip(runs, shapes, strict=True)), isinstance(op, ast.Or))
                return short_circuit(runs, isinstance(op, ast.Or))
            case ast.UnaryOp(ast.Not(), operand):
                negated = self.test(operand, slots)
                return lambda frame: not negated(frame)
            case ast.UnaryOp(op, operand) if operand in self._shapes:
                return by_value.signed(self.compile(operand, slots), self._shapes[operand], isinstance(op, ast.USub))
            case ast.UnaryOp(op, operand):
                number = self._expect(operand, slots, ("int", "float", "bool"))
                return (lambda frame: -number(frame)) if isinstance(op, ast.USub) else (lambda frame: +number(frame))
            case ast.BinOp(left, op, right):
                sign, apply = ARITHMETIC[type(op)]
                first, second = self.compile(left, slots), self.compile(right, slots)
                if any(shapes := self._shapes_of(left, right)):
                    return by_value.arithmetic(sign, apply, first, second, shapes)
                return lambda frame: calculate(frame, sign, apply, first(frame), second(frame))
            case ast.Compare():
                return self._compare(node, slots)
            case ast.IfExp():
                test = self.test(node.test, slots)
                then, otherwise = self.compile(node.body, slots), self.compile(node.orelse, slots)
                return lambda frame: then(frame) if test(frame) else otherwise(frame)
            case ast.List(items) | ast.Tuple(items):
                return self._list(items, slots)
            case ast.Dict():
                return self._dict(node, slots)
            case ast.Call(ast.Name(name)):
                return self._call(name, node, slots)
            case ast.Lambda():
                return self._lambda(node, slots)
        assert isinstance(node, Comprehension), "the grammar allows nothing else"
        produce = self._comprehension(node, slots)
        collect: Callable[[Any], Json] = dict if isinstance(node, ast.DictComp) else list
        return lambda frame: collect(produce(frame))

    def _shapes_of(self, *nodes: ast.expr) -> list[Shape]:
        return [self._shapes.get(node) for node in nodes]

    def _digits(self, node: ast.Constant | ast.UnaryOp) -> str:
        """A number as it is written, which may be more than a float holds."""
        if isinstance(node, ast.UnaryOp):
            assert isinstance(node.operand, ast.Constant)
            return "-" * isinstance(node.op, ast.USub) + self._digits(node.operand)
        return str(ast.get_source_segment(f"({self._expression.text})", node)).replace("_", "")

    def _name(self, name: str, slots: Slots) -> Run:
        if name in slots:
            slot = slots[name]
            return lambda frame: frame.bound[slot]
        self._names.add(name)

        def look_up(frame: Frame) -> Json:
            try:
                return frame.lookup(name)
            except KeyError:
                raise ExpressionError(f"'{name}' is not defined here") from None

        def look_up_once(frame: Frame) -> Json:
            if name not in frame.bound:
                frame.bound[name] = look_up(frame)
            return frame.bound[name]

        return look_up_once if slots else look_up

    def _expect(
        self, node: ast.expr, slots: Slots, kinds: tuple[str, ...], explain: Callable[[str, str], str] | None = None
    ) -> Run:
        run = self.compile(node, slots)

        def checked(frame: Frame) -> Json:
            value = run(frame)
            if (found := kind(value)) in kinds:
                return value
            if explain:
                raise ExpressionError(explain(spell(node), found))
            raise ExpressionError(f"{spell(node)} is {found}, but {' or '.join(kinds)} is needed there")

        return checked if kinds else run

    def _kept(self, node: ast.expr, slots: Slots, kinds: tuple[str, ...] = ()) -> Run:
        """A value that goes into a list or dict. In a loop it is paid for by size, since it may be repeated."""
        run = self._expect(node, slots, kinds)
        if not slots or isinstance(node, ast.List | ast.Tuple | ast.Dict | Comprehension):
            return run
        return lambda frame: frame.spend_size(run(frame))

    def _list(self, items: list[ast.expr], slots: Slots) -> Run:
        parts = [
            (True, self._kept(item.value, slots, SIZED))
            if isinstance(item, ast.Starred)
            else (False, self._kept(item, slots))
            for item in items
        ]
        return lambda frame: [value for spread, run in parts for value in (run(frame) if spread else (run(frame),))]

    def _dict(self, node: ast.Dict, slots: Slots) -> Run:
        pairs = [
            (
                key and self._kept(key, slots, ("str",)),
                self._kept(value, slots, () if key else ("dict",)),
                is_unset(value),
            )
            for key, value in zip(node.keys, node.values, strict=True)
        ]

        def build(frame: Frame) -> Json:
            fields: dict[str, Json] = {}
            defaulted: set[str] = set()
            for key, value, is_default in pairs:
                fields.update(more := {key(frame): value(frame)} if key else value(frame))
                defaulted.difference_update(more)
                defaulted.update(more if is_default else keys_of(more))
            return marked(fields, defaulted)

        return build

    def _compare(self, node: ast.Compare, slots: Slots) -> Run:
        first = self.compile(node.left, slots)
        links = []
        for op, pair in zip(node.ops, pairwise([node.left, *node.comparators]), strict=True):
            sign, holds = COMPARISONS[type(op)]
            shapes = self._shapes_of(*pair)
            typed = by_value.comparison(sign, holds, shapes) if any(shapes) and not sign.startswith("is") else None
            links.append((sign, holds, typed, self.compile(pair[1], slots)))

        def compare(frame: Frame) -> bool:
            left = first(frame)
            for sign, holds, typed, operand in links:
                right = operand(frame)
                if slots and type(right) in _WITH_TEXT:
                    frame.spend_comparison(sign, left, right)
                try:
                    if typed and (type(left) in _WITH_TEXT or type(right) in _WITH_TEXT):
                        if not typed(frame, left, right):
                            return False
                    elif not holds(left, right):
                        return False
                except TypeError:
                    raise ExpressionError(wrong_operands(sign, kind(left), kind(right))) from None
                left = right
            return True

        return compare

    def _call(self, name: str, node: ast.Call, slots: Slots) -> Run:
        function = FUNCTIONS[name]
        shape = self._shapes.get(node.func)
        apply = by_value.function(name, shape) if shape else function.apply
        if name in ("any", "all") and isinstance(node.args[0], ast.GeneratorExp):
            produce = self._comprehension(node.args[0], slots)
            return lambda frame: apply(produce(frame))
        stored_as = ("str",) if shape and name in ("abs", "round") else ()
        arguments = [
            self._expect(argument, slots, function.kinds(at) + stored_as * (at == 0), partial(wrong_argument, name, at))
            for at, argument in enumerate(node.args)
        ]
        keywords = {str(keyword.arg): self.compile(keyword.value, slots) for keyword in node.keywords}

        def call(frame: Frame) -> Json:
            values = [argument(frame) for argument in arguments]
            if function.scans:
                for value in values:
                    frame.spend_length(value)
            if function.metered:
                values.insert(0, frame)
            return apply(*values, **{keyword: run(frame) for keyword, run in keywords.items()})

        return call

    def _lambda(self, node: ast.Lambda, slots: Slots) -> Run:
        inner = dict(slots)
        bind = self._binder(ast.Name(node.args.args[0].arg), inner)
        body, cost = self.compile(node.body, inner), _cost(node)

        def key(frame: Frame, item: Json) -> Json:
            frame.spend(cost)
            bind(frame, item)
            return body(frame)

        return lambda frame: partial(key, frame)

    def _binder(self, target: ast.expr, slots: Slots) -> Callable[[Frame, Json], None]:
        """Gives each name in `target` a new slot, so that an inner loop never overwrites an outer one's variable."""
        if isinstance(target, ast.Name):
            slot = slots[target.id] = self._slots = self._slots + 1
            return lambda frame, value: frame.bound.__setitem__(slot, value)
        assert isinstance(target, ast.Tuple | ast.List)
        binders = [self._binder(part, slots) for part in target.elts]

        def unpack(frame: Frame, value: Json) -> None:
            if not isinstance(value, list) or len(value) != len(binders):
                raise ExpressionError(
                    f"{spell(target)} needs a list of {len(binders)}. For a dict, loop over items(...)"
                )
            for bind, item in zip(binders, value, strict=True):
                bind(frame, item)

        return unpack

    def _comprehension(self, node: Comprehension, slots: Slots) -> Callable[[Frame], Iterator[Json]]:
        slots = dict(slots)
        loops = []
        for loop in node.generators:
            items = self._expect(loop.iter, slots, SIZED)
            bind = self._binder(loop.target, slots)
            loops.append((items, bind, [self.test(test, slots) for test in loop.ifs]))
        if isinstance(node, ast.DictComp):
            key, value = self._kept(node.key, slots, ("str",)), self._kept(node.value, slots)
            element: Run = lambda frame: (key(frame), value(frame))  # noqa: E731
        else:
            element = self._kept(node.elt, slots)
        cost = _cost(node)

        def produce(frame: Frame, level: int = 0) -> Iterator[Json]:
            items, bind, tests = loops[level]
            values = items(frame)
            frame.spend(len(values) * cost)
            for item in values:
                bind(frame, item)
                for test in tests:
                    if not test(frame):
                        break
                else:
                    if level + 1 == len(loops):
                        yield element(frame)
                    else:
                        yield from produce(frame, level + 1)

        return produce


def _cost(node: ast.expr) -> int:
    return sum(isinstance(part, ast.expr) for part in ast.walk(node))
