"""The `agent` decorator: a signature and a docstring that a model carries out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any, TypedDict, TypeVar, Unpack, overload

from callsheet.errors import did_you_mean
from callsheet.flow.builder.misuse import Misuse
from callsheet.flow.builder.trace import Trace
from callsheet.flow.builder.written_types import written_schema
from callsheet.flow.component import Component, Options, P, R
from callsheet.flow.signatures import BadDefinition, Signature
from callsheet.flow.steps import Step
from callsheet.flow.values import Json

T = TypeVar("T")


class AgentOptions(TypedDict, total=False):
    name: str
    model: str
    instructions: str
    tools: Sequence[Step]
    max_turns: int
    max_output_tokens: int
    max_input_tokens: int


class Agent(Component[P, R]):
    def __init__(self, fn: Callable[P, R], **options: Unpack[AgentOptions]) -> None:
        if not inspect.isfunction(fn):
            raise BadDefinition(f"@agent takes a function, not {fn!r}. Give options by name: @agent(model=...).")
        update_wrapper(self, fn, updated=())
        self.name = options.pop("name", fn.__name__)
        self.signature = Signature(fn, f"Agent '{self.name}'")
        self.instructions = options.pop("instructions", None) or inspect.getdoc(fn)
        if not self.instructions:
            raise BadDefinition(f"Agent '{self.name}' has no instructions. Write them as its docstring.")
        for option in options:
            if option not in AgentOptions.__annotations__:
                hint = did_you_mean(option, AgentOptions.__annotations__)
                raise BadDefinition(f"Agent '{self.name}' has no option '{option}'.{hint}")
        self.settings = options

    def _add(self, trace: Trace, args: Sequence[Any], kwargs: dict[str, Any], options: Options) -> Any:
        try:
            bound = self.signature.plain.bind(*args, **kwargs)
        except TypeError as error:
            raise Misuse(f"Agent '{self.name}': {error}.") from None
        bound.apply_defaults()
        settings = {"instructions": trace.write(self.instructions)}
        for key, value in self.settings.items():
            settings[key] = self._tools(trace) if key == "tools" else trace.constant(value, key)
        keys = {
            "agent": settings,
            **trace.arguments(self.signature, (), bound.arguments),
            "returns": written_schema(self.signature.output_schema("validation")),
        }
        return trace.add(self.name, keys, options, self.signature.hints["return"])

    def _tools(self, trace: Trace) -> list[Json]:
        for tool in self.settings["tools"]:
            if not isinstance(tool, Step):
                raise Misuse(f"Agent '{self.name}' has the tool {tool!r}, which is not a step. Use @cs.step.")
        return [trace.use(tool) for tool in self.settings["tools"]]

    def _call_untraced(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise Misuse(f"Agent '{self.name}' runs only as part of a flow. Call it in a function decorated with @cs.flow.")


@overload
def agent(fn: Callable[P, T], /, **options: Unpack[AgentOptions]) -> Agent[P, T]: ...
@overload
def agent(**options: Unpack[AgentOptions]) -> Callable[[Callable[P, T]], Agent[P, T]]: ...
def agent(fn: Callable[..., Any] | None = None, /, **options: Unpack[AgentOptions]) -> Any:
    """Makes a function an agent: the docstring instructs the model, and the body is never run."""
    if fn is None:
        return lambda fn: Agent(fn, **options)
    return Agent(fn, **options)
