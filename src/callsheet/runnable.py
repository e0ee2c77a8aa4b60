"""Flows as users hold them: loaded or traced, callable from other flows, and runnable from a script."""

from __future__ import annotations

import asyncio
import os
import uuid
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import update_wrapper
from inspect import isfunction
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from callsheet.adapters.mcp_tools import ConfiguredTools
from callsheet.errors import RunBlocked
from callsheet.executors import event_loop
from callsheet.flow.builder.flows import build
from callsheet.flow.builder.misuse import Misuse
from callsheet.flow.builder.trace import Trace
from callsheet.flow.codec import Codec
from callsheet.flow.component import Component, Options, P, R
from callsheet.flow.definition import Definition
from callsheet.flow.export import module_of, to_yaml
from callsheet.flow.loader import load_file
from callsheet.flow.signatures import BadDefinition, Signature
from callsheet.flow.values import Json, decode

if TYPE_CHECKING:
    from callsheet.config import Config

T = TypeVar("T")
Budget = Mapping[str, float] | None


class Flow(Definition, Component[P, R]):
    """`signature` is set on a traced flow. `sub_flows` are those that it called."""

    def __init__(
        self, definition: Definition, signature: Signature | None = None, sub_flows: Iterable[Definition] = ()
    ) -> None:
        super().__init__(definition.spec, definition.steps, definition.rules)
        self._signature = signature
        self._returns = signature.hints["return"] if signature else Any
        self._sub_flows = [flow for flow in sub_flows if isinstance(flow, Flow)]
        if signature:
            self.rules = self.rules.typed(signature.inputs(of_flow=True) if signature.plain.parameters else None)
            update_wrapper(self, signature.fn, updated=())

    def run(
        self,
        input: Json = None,
        *,
        id: str | None = None,
        db: str | None = None,
        deps: object = None,
        config: Config | None = None,
    ) -> R:
        """Starts a run, or continues the one with this id, and drives it alone. Raises RunFailed or RunBlocked."""
        if input is None and self.spec.get("input", {}).get("type") == "object":
            input = {}
        output = _finish(self._drive(input, uuid.uuid4().hex if id is None else id, db, deps, config))
        return cast(R, decode(output) if self._returns is Any else Codec(self._returns, "output").parse(output))

    async def _drive(self, input: Json, id: str, db: str | None, deps: object, config: Config | None) -> bytes:
        from callsheet.engine import Engine

        async with Engine(db, flows=[self], deps=deps, config=config, only=[id]) as engine:
            run = await engine.start(self, input, id=id)
            view = await run.settled()
            if view.state != "BLOCKED":
                return await run._output()
        waits = ", ".join(f"'{waiting.task}' ({waiting.reason})" for waiting in view.waiting)
        fix = f"`callsheet show {id}` says what moves it on; then call run() again with id={id!r}."
        raise RunBlocked(f"Run '{id}' is blocked at {waits}. {fix}", run_id=id)

    def to_yaml(self, *, modules: Iterable[str] | None = None) -> str:
        """A flow file with the same hash. `modules` defaults to those that define the steps and sub-flows."""
        if modules is None:
            modules = [module_of(step.fn) for step in self.steps.values()]
            modules += [module_of(flow._signature.fn) for flow in self._sub_flows if flow._signature]
        return to_yaml(self, modules)

    def _add(self, trace: Trace, args: Sequence[Any], kwargs: dict[str, Any], options: Options) -> Any:
        if trace.flows.setdefault(self.name, self).hash != self.hash:
            raise Misuse(f"Two different flows are named '{self.name}'. Rename one with @cs.flow(name=...).")
        if self._signature:
            keys = trace.arguments(self._signature, args, kwargs)
        elif len(args) + bool(kwargs) > 1:
            raise Misuse(f"Flow '{self.name}' comes from a file. Give its inputs by name, or as one mapping.")
        else:
            keys = {"with": trace.write(args[0] if args else kwargs)}
        return trace.add(self.name, {"flow": self.name, **keys}, options, self._returns)

    def _call_untraced(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise Misuse(f"Flow '{self.name}' can be called only inside another flow. To run it, use .run({{...}}).")


def _finish(work: Coroutine[Any, Any, T]) -> T:
    """Like asyncio.run, but also where a loop is running already, as in a notebook."""
    if not _is_loop_running():
        return event_loop.run(work)
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    async def wait() -> T:
        return await task

    with ThreadPoolExecutor(1, "callsheet-run") as thread:
        try:
            return thread.submit(event_loop.run, wait(), loop=loop).result()
        finally:
            if not task.done():  # interrupted: leaving the engine drains and releases the run
                loop.call_soon_threadsafe(task.cancel)


def _is_loop_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def load(path: str | os.PathLike[str], *, config: Config | None = None) -> Flow:
    """Reads and checks a YAML or JSON flow file. Raises FlowError with every fault in it. `config` has MCP servers."""
    return Flow(load_file(Path(path), ConfiguredTools(config)))


@overload
def flow(fn: Callable[P, T], /, *, name: str | None = None, budget: Budget = None) -> Flow[P, T]: ...
@overload
def flow(*, name: str | None = None, budget: Budget = None) -> Callable[[Callable[P, T]], Flow[P, T]]: ...
def flow(fn: Callable[..., Any] | None = None, /, *, name: str | None = None, budget: Budget = None) -> Any:
    """Traces a function, once and now, into a checked flow. Its parameters are the flow's input."""
    if fn is None:
        return lambda fn: flow(fn, name=name, budget=budget)
    if not isfunction(fn):
        raise BadDefinition(f"@flow takes a function, not {fn!r}. Give a name by keyword: @flow(name=...).")
    name = fn.__name__ if name is None else name
    signature, trace = Signature(fn, f"Flow '{name}'", needs_return=False), Trace()
    return Flow(build(name, signature, trace, budget), signature, trace.flows.values())
