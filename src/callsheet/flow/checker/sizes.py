"""Whether a flow's names and paths can be stored, and its depth walked. It reads compiled nodes, sub-flows and all."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from callsheet.flow.faults import FlowError, Source, cut
from callsheet.flow.nodes import Approval, Block, Branch, Call, FlowBlock, Loop, Map, Node, Race, Wait, Work
from callsheet.flow.teams import MAX_TASK_NAME, Supervisor, Team
from callsheet.flow.values import MAX_NAME

MAX_LEVELS = 100
# PostgreSQL indexes 2,704 bytes, which must also hold a run's id of up to 800, and a task's place in its queue.
MAX_PATH_BYTES = 1800


class _Extent(NamedTuple):
    """Of all that is below a node."""

    levels: int = 0
    path_bytes: int = 0
    path: str = ""
    fault: str | None = None  # of the first name that is too long


def check_sizes(flow: FlowBlock, source: Source) -> None:
    if fault := _too_long("flow", flow.name):
        source.report(("flow",), fault)
    known: dict[Node, _Extent] = {}
    for name, node in flow.nodes.items():
        below, where = _extent(node, known), ("nodes", name)
        if below.fault:
            source.report(where, below.fault)
        if below.levels >= MAX_LEVELS:
            cause = f"with its sub-flows, this nests more than {MAX_LEVELS} levels deep"
            source.report(where, f"{cause}. Merge some of them, or use a loop in place of recursion.")
        elif (size := len(name.encode()) + below.path_bytes) > MAX_PATH_BYTES:
            cause = f"the path of task '{cut(name + below.path)}' could take {size:,} bytes"
            source.report(where, f"{cause}, and {MAX_PATH_BYTES:,} can be stored. Use shorter names, or fewer levels.")
    if source.faults:
        raise FlowError(source.faults)


def _extent(node: Node, known: dict[Node, _Extent]) -> _Extent:
    if node not in known:
        levels, size, path = 0, 0, ""
        faults = [_too_long(subject, name) for subject, name in _names(node)]
        for segment, segment_bytes, child in _children(node):
            below = _extent(child, known)
            levels = max(levels, below.levels + 1)
            size, path = max((size, path), (segment_bytes + below.path_bytes, segment + below.path))
            faults.append(below.fault)
        known[node] = _Extent(levels, size, path, next(filter(None, faults), None))
    return known[node]


def _children(node: Node) -> Iterator[tuple[str, int, Node]]:
    """Each with what it adds to a path, and the most bytes that this can take."""
    found: list[tuple[str, Node | None]] = [
        ("/fallback", node.fallback),
        ("/review", node.review),
        ("/compensate", node.compensate),
    ]
    if isinstance(node, Block):
        found += [(f".{name}", child) for name, child in node.nodes.items()]
    elif isinstance(node, Map | Loop):
        found.append(("[999999]", node.do))
    elif isinstance(node, Branch):
        found += [(f"[{index}]", case.do) for index, case in enumerate(node.cases)]
    elif isinstance(node, Race):
        found += [(f"[{index}]", entrant) for index, entrant in enumerate(node.entrants)]
    elif isinstance(node, Team):
        found.append((f"[{node.max_rounds}]", node.decider))
        for name, member in node.members.items():
            if isinstance(node, Supervisor):  # its plan names the task, in characters of up to four bytes
                yield f".{name}:NAME", len(f".{name}:".encode()) + 4 * MAX_TASK_NAME, member.node
            else:
                found.append((f".{name}:{node.max_tasks}", member.node))
    yield from ((segment, len(segment.encode()), child) for segment, child in found if child is not None)


def _names(node: Node) -> Iterator[tuple[str, str]]:
    if isinstance(node, Call):
        yield "step", node.step.name
    if isinstance(node, Work):
        yield from (("resource", node.resource), ("queue", node.queue or ""))
    elif isinstance(node, Wait) and not node.event.names:
        yield "event", str(node.event.source)
    elif isinstance(node, Approval):
        yield from (("channel", name) for name in node.notify)


def _too_long(subject: str, name: str) -> str | None:
    if len(name) <= MAX_NAME:
        return None
    return f"the {subject} name '{cut(name)}' has {len(name):,} characters, and {MAX_NAME} is the most. Shorten it."
