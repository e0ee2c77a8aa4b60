"""Builder forms for the nodes that hold no others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, Unpack, cast, overload

from callsheet.flow.builder.trace import current
from callsheet.flow.builder.traced import hint_of
from callsheet.flow.builder.written_types import written_type
from callsheet.flow.component import Options

T = TypeVar("T")


@dataclass(frozen=True)
class Decision(Generic[T]):
    """An approval's output. `value` is what was shown, as edited."""

    approved: bool
    by: list[str]
    comment: str | None
    value: T


def set(value: T, **options: Unpack[Options]) -> T:
    """Records a value as a node of its own, which shows in the run and takes options."""
    trace = current("set")
    return cast(T, trace.add("value", {"set": trace.write(value)}, options, hint_of(value)))


def sleep(duration: str | float, **options: Unpack[Options]) -> object:
    """A durable timer. Give the result to a later node's `after`."""
    trace = current("sleep")
    return trace.add("sleep", {"sleep": trace.write(duration)}, options)


@overload
def wait(event: str, *, returns: type[T], **options: Unpack[Options]) -> T: ...
@overload
def wait(event: str, *, returns: object = ..., **options: Unpack[Options]) -> Any: ...
def wait(event: str, *, returns: object = Any, **options: Unpack[Options]) -> Any:
    """Waits for a signal, and gives its data."""
    trace = current("wait")
    return trace.add("wait", {"wait": trace.write(event), **written_type("returns", returns)}, options, returns)


def http(
    resource: str,
    path: str,
    /,
    *,
    method: str = "GET",
    query: Mapping[str, object] | None = None,
    json: object = None,
    idempotent: bool | None = None,
    returns: object = Any,
    **options: Unpack[Options],
) -> Any:
    """Calls a configured resource, and gives the parsed body. Values in a `cs.format` path are percent-encoded."""
    trace = current("http")
    request = trace.settings(resource=resource, method=method, idempotent=idempotent)
    for key, value in (("path", path), ("query", query), ("json", json)):
        if value is not None:
            request[key] = trace.write(value)
    return trace.add(resource, {"http": request, **written_type("returns", returns)}, options, returns)


def approval(
    show: T,
    *,
    approvers: Sequence[str] | None = None,
    send_back_to: Sequence[object] | None = None,
    on_reject: Literal["fail", "continue"] | None = None,
    **options: Unpack[Options],
) -> Decision[T]:
    """Puts `show` before a person. The node is named `review` unless `name` says otherwise."""
    trace = current("approval")
    settings = {"show": trace.write(show), **trace.settings(on_reject=on_reject)}
    if approvers is not None:
        settings["approvers"] = trace.write(approvers)
    if send_back_to is not None:
        settings["send_back_to"] = trace.node_names(send_back_to, "send_back_to")
    return cast(Decision[T], trace.add("review", {"approval": settings}, options, {"value": hint_of(show)}))
