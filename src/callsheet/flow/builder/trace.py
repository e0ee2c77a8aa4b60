"""The record of one flow function's calls."""

from __future__ import annotations

import inspect
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, cast

from callsheet.errors import did_you_mean
from callsheet.flow.builder.hints import either, look_alike
from callsheet.flow.builder.literals import plain, quantity
from callsheet.flow.builder.look_alikes import as_member
from callsheet.flow.builder.misuse import Misuse, Place, caller
from callsheet.flow.builder.reach import refuse_traced, refusing_changes
from callsheet.flow.builder.scopes import Name, Scope, Written
from callsheet.flow.builder.traced import Traced, fields_of, is_traced, tested, type_of
from callsheet.flow.checker.sizes import MAX_LEVELS
from callsheet.flow.component import Component, Options, tracer
from callsheet.flow.definition import Definition
from callsheet.flow.signatures import Signature
from callsheet.flow.steps import Step
from callsheet.flow.teams import ARGS
from callsheet.flow.values import Json, JsonObject

RESERVED = {"input", "shared", "index", "result", "previous", "feedback", ARGS, "true", "false", "null"}


class Addable(Protocol):
    """Any component but a step."""

    def _add(self, trace: Trace, args: Sequence[Any], kwargs: dict[str, Any], options: Options) -> Any: ...


class Trace:
    def __init__(self) -> None:
        self.root = Scope()
        self.scopes = [self.root]
        self.shared: JsonObject = {}
        self.steps: dict[str, Step] = {}
        self.flows: dict[str, Definition] = {}
        self.results: list[Any] = []  # the types of what models, services and signals give
        self._counts: dict[str, int] = {}  # the last number given to each stem
        self._taken: set[str] = set()  # across the whole flow, so that no name hides another
        self._chosen: set[str] = set()

    def call(self, target: Component[..., Any], args: Sequence[Any], kwargs: dict[str, Any], options: Options) -> Any:
        if isinstance(fallback := options.get("fallback"), Component):
            options = options | {"fallback": lambda: fallback(*args, **kwargs)}
        if not isinstance(target, Step):
            return cast(Addable, target)._add(self, args, kwargs, options)
        keys = {"call": self.use(target), **self.arguments(target.signature, args, kwargs)}
        return self.add(target.name, keys, options, target.signature.hints["return"])

    def use(self, step: Step) -> str:
        if step.name not in self.steps:
            refuse_traced([step.fn, step.check, step.key], f"The function of step '{step.name}'")
        if self.steps.setdefault(step.name, step) is not step:
            raise Misuse(f"Two different steps are named '{step.name}'. Rename one with @cs.step(name=...).")
        return step.name

    def arguments(self, signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> JsonObject:
        """A call's `with`. The checker reports what is missing or misspelt, along with every other fault."""
        try:
            given = signature.plain.bind_partial(*args).arguments
        except TypeError as error:
            raise Misuse(f"{signature.subject} was given {error}.") from None
        if twice := given.keys() & kwargs.keys():
            raise Misuse(f"{signature.subject} was given '{min(twice)}' twice.")
        given = {name: as_member(value, signature.hints.get(name)) for name, value in {**given, **kwargs}.items()}
        return {"with": self.write(given)} if given else {}

    def add(self, default_name: str, keys: JsonObject, options: Options, hint: Any = None) -> Any:
        scope = self.scopes[-1]
        if not scope.holds_nodes:
            raise Misuse("A condition cannot run anything. Call the step outside it, and test the step's result.")
        name = self._claim_chosen(options["name"]) if "name" in options else self.claim(default_name)
        gives = hint
        for option, value in options.items():
            if option == "fallback":
                keys[option], other = self.body(options["fallback"])
                gives = either(hint, other) if look_alike(hint, other) else hint
            elif option != "name":
                keys[option] = self._option(option, value, hint)
        scope.nodes[name] = Written(keys, caller())
        return Traced((Name(name, scope),), hint=gives)

    def _option(self, option: str, value: Any, hint: Any) -> Json:
        match option:
            case "after":
                return self.node_names(value, option)
            case "when":
                return self.write(tested(value))
            case "memory":
                return self.write(value)
            case "review_if":
                from callsheet.flow.builder.approvals import write_review  # it builds on this module

                return write_review(self, value, hint)
            case "compensate":
                return self.body(value, {"result": hint})[0]
        if option not in Options.__annotations__:
            raise Misuse(f"A node has no option '{option}'.{did_you_mean(option, Options.__annotations__)}")
        return self.constant(value, option)

    def claim(self, wanted: str) -> str:
        """An unused name like `wanted`."""
        stem = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", wanted)).strip("_")
        name = stem = stem if stem.isidentifier() else f"node_{stem}"
        count = self._counts.get(stem, 1)
        while name in self._taken or name in RESERVED or keyword.iskeyword(name):
            count += 1
            name = f"{stem}_{count}"
        self._counts[stem] = count
        self._taken.add(name)
        return name

    def _claim_chosen(self, name: str) -> str:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name) or name in RESERVED:
            raise Misuse(f"{name!r} cannot name a node. Use an identifier other than {', '.join(sorted(RESERVED))}.")
        if name in self._taken:
            raise Misuse(f"The name '{name}' is already used in this flow. Choose another.")
        self._taken.add(name)
        self._chosen.add(name)
        return name

    def node_names(self, values: object, option: str) -> list[str]:
        """The nodes that traced values come from."""
        listed = values if not is_traced(values) and isinstance(values, list | tuple) else [values]
        names = []
        for value in listed:
            parts = value._parts if is_traced(value) else ()
            found = [self._spell(part) for part in parts if isinstance(part, Name) and part.text in part.scope.nodes]
            if not found:
                raise Misuse(f"{option} takes the results of earlier calls, not {value!r}.")
            names += found
        return list(dict.fromkeys(names))

    def body(self, fn: Callable[..., Any], given: Mapping[str, Any] | None = None, *, binds: Sequence[str] = ()) -> Any:
        """Traces `fn` into one node, and gives that with its output's type. `given` names and types its arguments."""
        with self._inside(fn, given or {}, Scope((*(given or ()), *binds))) as (scope, output):
            if len(scope.nodes) == 1 and is_traced(output):
                [(name, node)] = scope.nodes.items()
                if output._parts == (Name(name, scope),) and name not in self._chosen:
                    self._taken.remove(name)
                    return node, type_of(output)
            written = self.write(output, typed=True)
            keys = {"nodes": scope.nodes, "output": written} if scope.nodes else {"set": written}
            return Written(keys, caller()), type_of(output)

    def block(self, fn: Callable[[], Any]) -> tuple[JsonObject, Any]:
        with self._inside(fn, {}, Scope()) as (scope, output):
            return {"nodes": scope.nodes, "output": self.write(output, typed=True)}, type_of(output)

    def condition(
        self, fn: Callable[[Any], object], hint: Any, *, binds: Sequence[str] = (), name: str = "result"
    ) -> Json:
        """Traces a function of `name` into an expression."""
        with self._inside(fn, {name: hint}, Scope((name, *binds), holds_nodes=False)) as (_, output):
            return self.write(tested(output))

    def named(self, name: str) -> Any:
        """The value of a name that the innermost scope binds."""
        return Traced((Name(name, self.scopes[-1]),))

    @contextmanager
    def _inside(self, fn: Any, given: Mapping[str, Any], scope: Scope) -> Iterator[tuple[Scope, Any]]:
        if is_traced(fn) or not callable(fn):
            raise Misuse("A function is needed here, not its result. Put `lambda:` before the call.")
        if inspect.iscoroutinefunction(fn):
            raise Misuse(f"'{fn.__name__}' is async but not a step. Decorate it with @cs.step.")
        if len(self.scopes) > MAX_LEVELS:  # the checker would refuse it, but the stack would overflow first
            raise Misuse(f"This nests more than {MAX_LEVELS} levels deep. Use a loop in place of recursion.")
        self.scopes.append(scope)
        try:
            with refusing_changes(fn):
                output = fn(*(Traced((Name(name, scope),), hint=hint) for name, hint in given.items()))
            yield scope, output
        finally:
            self.scopes.pop()

    def write(self, value: object, *, typed: bool = False) -> Json:
        """A value as a flow file has it: expressions in `${...}`, and all other text escaped.

        It is `typed` if expressions can read it later, for they must know a Decimal or a date from text.
        """
        if is_traced(value):
            return self._interpolate(value._pieces or (value,))
        if typed and (expression := quantity(value)):
            return "${" + expression + "}"
        value = plain(value)
        if isinstance(value, dict):
            return {key: self.write(item, typed=typed) for key, item in fields_of(value)}
        if isinstance(value, list):
            return [self.write(item, typed=typed) for item in value]
        return self._interpolate((value,)) if isinstance(value, str) else value

    def _interpolate(self, pieces: Sequence[str | Traced]) -> str:
        text = ""
        for piece in pieces:
            if not is_traced(piece):
                text += cast(str, piece).replace("${", "$${")
                continue
            if dollars := len(text) - len(text.rstrip("$")):  # they would escape the expression that follows
                text = text[:-dollars] + "${'" + "$" * dollars + "'}"
            text += "${" + "".join(part if isinstance(part, str) else self._spell(part) for part in piece._parts) + "}"
        return text

    def constant(self, value: object, key: str) -> Json:
        """A setting, which is part of the flow's version and so cannot depend on a run."""
        if is_traced(value):
            raise Misuse(f"{key} must be a plain value, not a traced one: it is fixed when the flow is defined.")
        value = plain(value)
        if isinstance(value, dict):
            return {name: self.constant(item, f"{key}.{name}") for name, item in value.items()}
        return [self.constant(item, key) for item in value] if isinstance(value, list) else value

    def settings(self, **given: object) -> JsonObject:
        return {key: self.constant(value, key) for key, value in given.items() if value is not None}

    def _spell(self, name: Name) -> str:
        home = name.scope
        if home not in self.scopes:
            raise Misuse(
                f"'{name.text}' was made inside another flow, map, branch, loop or block, and does not exist here. "
                "Return it from there, and use what that call gives."
            )
        if not any(name.text in inner.binds for inner in self.scopes[self.scopes.index(home) + 1 :]):
            return name.text
        if name.text == ARGS:
            raise Misuse("A member's inputs cannot be fixed for its own tools. Make that member a @cs.flow.")
        if name.text not in home.copies:
            copy = home.copies[name.text] = self.claim(f"outer_{name.text}")
            home.nodes[copy] = Written({"set": "${" + name.text + "}"}, caller())
        return home.copies[name.text]


def current(form: str) -> Trace:
    if not isinstance(trace := tracer.get(), Trace):
        raise Misuse(f"cs.{form} builds part of a flow. Call it inside a function decorated with @cs.flow.")
    return trace


def places(value: Json, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Place]]:
    """Each node's path in the document, and the line that made it."""
    if isinstance(value, Written):
        yield path, value.place
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*path, key))
