"""The stand-in for a value that exists only when the flow runs. Using it builds an expression."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from enum import Enum, IntEnum
from types import NoneType
from typing import Any, NoReturn, TypeAlias, TypeGuard

from callsheet.flow import unset
from callsheet.flow.builder.hints import classes_of, either, field_of, item_of, list_of
from callsheet.flow.builder.literals import REPR_MARK, plain, quantity
from callsheet.flow.builder.misuse import Misuse, calling_frame, no_value_yet
from callsheet.flow.builder.operands import check_comparison, check_condition, check_items, check_operand, result_of
from callsheet.flow.builder.scopes import Name
from callsheet.flow.expression_quantities import PARTS

Parts: TypeAlias = tuple[str | Name, ...]

USE_FORMAT = 'Use cs.format("Dear {}", value) or `+`.'
USE_STEP = "Pass it to a step, or write the expression with cs.expr(...)."


class Binding(IntEnum):
    """How tightly an expression holds together, which decides where parentheses go."""

    LOOSE = 0
    COMPARISON = 1
    SUM = 2
    PRODUCT = 3
    ATOM = 4


def _operator(symbol: str, binding: Binding, *, reflected: bool = False) -> Callable[[Traced, object], Any]:
    def apply(self: Traced, other: object) -> Traced:
        left, right = (other, self) if reflected else (self, other)
        tighter = Binding(binding + 1)
        on_left = tighter if binding is Binding.COMPARISON else binding  # comparisons would chain
        hint = _result(symbol, binding, left, right)
        return Traced((*source(left, on_left), f" {symbol} ", *source(right, tighter)), binding, hint=hint)

    return apply


def _result(symbol: str, binding: Binding, left: object, right: object) -> Any:
    """Checks the operands, and gives the type of the result."""
    if binding is Binding.COMPARISON:
        check_comparison(symbol, type_of(left), type_of(right))
        return bool
    for each in (left, right):
        if type(each) is datetime and each.tzinfo and each.tzinfo.utcoffset(None) is None:
            raise Misuse(
                f"A flow keeps a datetime's offset but not its zone, so `{symbol}` would miss a change of the clocks "
                f"in {each.tzinfo}. Use .astimezone(UTC), or a step."
            )
    return result_of(symbol, type_of(left), type_of(right))


def _class(self: Traced) -> type:
    """isinstance() reads this when the real type does not match, and would otherwise answer False for every run."""
    frame = calling_frame()
    if dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("COMPARE_OP", "CONTAINS_OP"):
        return Traced  # a Decimal on the left asks this before it leaves the comparison to us
    raise no_value_yet("given to isinstance()", USE_STEP)


def _refusal(use: str, fix: str) -> Callable[..., Any]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise no_value_yet(use, fix)

    return refuse


class Traced:
    """Its own attributes start with an underscore, since any other name is a field of the value.

    `_hint` is the Python type where it is known. `_pieces` is set on formatted text, which can be interpolated.
    """

    __slots__ = ("_binding", "_hint", "_parts", "_pieces")
    _parts: Parts
    _binding: Binding
    _hint: Any
    _pieces: tuple[str | Traced, ...]

    def __init__(
        self, parts: Parts, binding: Binding = Binding.ATOM, *, hint: Any = None, pieces: Iterable[str | Traced] = ()
    ) -> None:
        for slot, value in (("_parts", parts), ("_binding", binding), ("_hint", hint), ("_pieces", tuple(pieces))):
            object.__setattr__(self, slot, value)

    def __getattr__(self, name: str) -> Traced:
        if name.startswith("_"):
            raise AttributeError(f"Read a field that starts with an underscore as value[{name!r}]")
        classes = (classes_of(self._hint) or set()) - {NoneType}
        enums = [kind for kind in classes if issubclass(kind, Enum)]
        if name == "value" and enums and len(enums) == len(classes):
            values = either(*(type(member.value) for kind in enums for member in kind))
            return Traced(self._parts, self._binding, hint=values)  # an enum is stored as its value
        if enums and name == "name":
            raise Misuse(f"A flow holds an enum as its value, and not its name. Compare it with a member. {USE_STEP}")
        owner = timedelta if name == "days" else date
        if classes and name in PARTS and all(issubclass(kind, owner) for kind in classes):
            before, _, after = PARTS[name].partition("x")
            return Traced((before, *source(self, Binding.ATOM), after), hint=int)
        key, hint = field_of(self._hint, name)
        return Traced((*source(self, Binding.ATOM), f".{key}" if key.isidentifier() else f"[{key!r}]"), hint=hint)

    def __getitem__(self, key: object) -> Traced:
        check_items("[...]", self._hint)
        if type(key) is not slice:
            return Traced((*source(self, Binding.ATOM), "[", *source(key), "]"), hint=item_of(self._hint, key))
        bounds = [key.start, key.stop] if key.step is None else [key.start, key.stop, key.step]
        inside = joined(":", (() if bound is None else source(bound, Binding.SUM) for bound in bounds))
        return Traced((*source(self, Binding.ATOM), "[", *inside, "]"), hint=self._hint)

    @property
    def _is_part(self) -> bool:
        """Whether it is a field or an item of another value. A parameter is not."""
        first, *rest = self._parts
        is_parameter = isinstance(first, Name) and first.text == "input" and len(rest) == 1
        return self._binding is Binding.ATOM and bool(rest) and not is_parameter

    def __neg__(self) -> Traced:
        check_operand("-", self._hint)
        return Traced(("-", *source(self, Binding.ATOM)), Binding.PRODUCT, hint=result_of("*", self._hint, int))

    def __pow__(self, power: object) -> Traced:
        return _power(self, power)

    def __rpow__(self, base: object) -> Traced:
        return _power(base, self)

    def __abs__(self) -> Traced:
        check_operand("abs()", self._hint)
        return applied("abs", self, hint=result_of("*", self._hint, int))

    def __round__(self, digits: int | None = None) -> Traced:
        check_operand("round()", self._hint)
        if digits is None:
            return applied("round", self, hint=int)
        return applied("round", self, digits, hint=result_of("*", self._hint, int))

    def __repr__(self) -> str:
        return f"{REPR_MARK}{''.join(part if isinstance(part, str) else part.text for part in self._parts)}>"

    def __deepcopy__(self, memo: object = None) -> Traced:
        return self

    __copy__ = __deepcopy__

    __eq__ = _operator("==", Binding.COMPARISON)
    __ne__ = _operator("!=", Binding.COMPARISON)
    __lt__ = _operator("<", Binding.COMPARISON)
    __le__ = _operator("<=", Binding.COMPARISON)
    __gt__ = _operator(">", Binding.COMPARISON)
    __ge__ = _operator(">=", Binding.COMPARISON)
    __add__, __radd__ = _operator("+", Binding.SUM), _operator("+", Binding.SUM, reflected=True)
    __sub__, __rsub__ = _operator("-", Binding.SUM), _operator("-", Binding.SUM, reflected=True)
    __mul__, __rmul__ = _operator("*", Binding.PRODUCT), _operator("*", Binding.PRODUCT, reflected=True)
    __truediv__, __rtruediv__ = _operator("/", Binding.PRODUCT), _operator("/", Binding.PRODUCT, reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//", Binding.PRODUCT), _operator("//", Binding.PRODUCT, reflected=True)
    __mod__, __rmod__ = _operator("%", Binding.PRODUCT), _operator("%", Binding.PRODUCT, reflected=True)

    __bool__ = _refusal(
        "tested by `if`, `while`, `and`, `or`, `not`, `in`, min() or max()",
        "Use cs.branch or .options(when=...) to choose what runs, cs.loop to repeat, and cs.and_, cs.or_, "
        "cs.not_, cs.if_else or cs.contains to compute a value.",
    )
    __iter__ = __reversed__ = _refusal(
        "looped over or unpacked", "Use cs.map(items, step) to run something for each item, or read it by index."
    )
    __len__ = _refusal("given to len() or looped over", "Use cs.len(value), or cs.map(items, step).")
    __contains__ = _refusal("searched with `in`", "Use cs.contains(container, item).")
    __hash__ = _refusal("a dict key or looked up in a set", "Use cs.contains(container, item) or cs.expr(...).")
    __str__ = __format__ = __bytes__ = _refusal("put in an f-string or given to str()", USE_FORMAT)
    __int__ = __float__ = __index__ = _refusal(
        "used as a Python number",
        'To convert it, write cs.expr("float(x)", x=value) or the like. For range(), use cs.loop.',
    )
    __and__ = __rand__ = __or__ = __ror__ = __invert__ = _refusal(
        "combined with &, | or ~", "Use cs.and_, cs.or_ or cs.not_."
    )
    __call__ = _refusal("called, nor can its methods", USE_STEP)
    __await__ = _refusal("awaited", "Call the step without `await`.")
    __setattr__ = __delattr__ = __setitem__ = __delitem__ = _refusal(
        "changed", "Build a new dict or list from its fields."
    )
    __class__ = property(_class)


def _power(base: object, power: object) -> Traced:
    hint = _result("**", Binding.PRODUCT, base, power)
    left = source(base, Binding.ATOM) if is_traced(base) else ("(", *source(base), ")")  # it may be negative
    return Traced((*left, " ** ", *source(power, Binding.ATOM)), Binding.PRODUCT, hint=hint)


def is_traced(value: object) -> TypeGuard[Traced]:
    return type(value) is Traced


def hint_of(value: object) -> Any:
    return value._hint if is_traced(value) else None


def type_of(value: object) -> Any:
    """The type of a traced or an ordinary value, or None."""
    if is_traced(value):
        return value._hint
    return list_of(either(*map(type_of, value))) if type(value) is list else type(value)


def tested(value: object) -> object:
    """A value whose truth is about to decide something."""
    check_condition(type_of(value))
    return value


def source(value: object, at_least: Binding = Binding.LOOSE) -> Parts:
    """Any value as expression text."""
    if is_traced(value):
        return value._parts if value._binding >= at_least else ("(", *value._parts, ")")
    if expression := quantity(value):
        return (expression,)
    value = plain(value)
    if isinstance(value, dict):
        return ("{", *joined(", ", ((repr(key), ": ", *source(item)) for key, item in fields_of(value))), "}")
    if isinstance(value, list):
        return ("[", *joined(", ", map(source, value)), "]")
    return (repr(value),)


def fields_of(value: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    """Those that a model was not given say so."""
    return ((key, applied("unset", item) if key in unset.keys_of(value) else item) for key, item in value.items())


def joined(separator: str, items: Iterable[Parts]) -> Parts:
    return tuple(part for item in items for part in (separator, *item))[1:]


def applied(function: str, *arguments: object, hint: Any = None) -> Traced:
    return Traced((function, "(", *joined(", ", map(source, arguments)), ")"), hint=hint)
