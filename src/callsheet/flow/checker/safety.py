"""Refuses flows in which a side effect could happen by accident, or without its approval."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

from callsheet.flow.checker.draft import Draft, Read
from callsheet.flow.checker.paths import overlap
from callsheet.flow.checker.remembering import check_cache
from callsheet.flow.faults import Source, Where, spell

_NOT_DATA = ("shared", "index", "feedback", "previous", "result")


def check_safety(flow: Draft, source: Source) -> None:
    for node in flow.walk():
        check_cache(node, source)
        if node.kind == "race":
            _check_race(node, source)
        if node.kind == "nodes":
            _check_rejections_are_read(node, source)
    _exposure(flow, source)


def _check_race(race: Draft, source: Source) -> None:
    for place, entrant in race.children.items():
        for node in entrant.walk() if place[0] == "race" else ():
            if node.unsafe and node.where[-1] != "compensate":
                source.report(
                    node.where,
                    "this is unsafe to repeat or cancel, and a race cancels its losers. "
                    "Mark it idempotent if it is, or move it after the race.",
                )


def _check_rejections_are_read(block: Draft, source: Source) -> None:
    for name, member in block.members.items():
        for approval, holders in _lenient_approvals(member, (name,)):
            paths = (read.path for node in block.walk() for read in node.reads if read.path[0] in holders)
            if not any(map(_reaches_approved, paths)) and not block.is_doubtful():
                source.report(
                    (*approval.where, "approval", "on_reject"),
                    "with 'on_reject: continue' the flow goes on after a rejection, but nothing reads '.approved'. "
                    f"Guard what follows, as in when: ${{{name}.approved}}, or remove on_reject.",
                )


def _lenient_approvals(node: Draft, holders: Where) -> Iterator[tuple[Draft, Where]]:
    """Approvals that go on when rejected, each with the names through which its decision can be read."""
    if node.spec.get("approval", {}).get("on_reject") == "continue":
        yield node, holders
    for place, child in node.children.items():
        if place[0] != "nodes":
            yield from _lenient_approvals(child, (*holders, "result", "previous") if node.kind == "loop" else holders)


def _reaches_approved(path: Where) -> bool:
    """A decision that is passed on whole counts: its reader has `approved`."""
    return next((part for part in path[1:] if isinstance(part, str)), "approved") == "approved"


@dataclass
class _Exposure:
    """The outside data that approvals in a node show, and that unsafe nodes in it take."""

    shown: list[Read] = field(default_factory=list)
    taken: list[Read] = field(default_factory=list)


def _exposure(node: Draft, source: Source) -> _Exposure:
    parts = {place: _exposure(child, source) for place, child in node.children.items() if place != ("compensate",)}
    shown = [read for part in parts.values() for read in part.shown]
    taken = [read for part in parts.values() for read in part.taken]
    if node.kind == "nodes" and shown and taken:
        _check_order(node, {name: parts["nodes", name] for name in node.members}, source)
    shown, taken = (
        [r for r in _origins(node, reads) if not node.binds(r.path[0], r.where)] for reads in (shown, taken)
    )
    if node.kind == "approval":
        shown += (read for read in node.reads_under("approval", "show") if read.path[0] not in _NOT_DATA)
    if any(inner.unsafe for member in node.team.values() for inner in member.walk()):
        # Its decider may hand anything that it is told to an unsafe member.
        taken += node.reads_under("with") + node.reads_under(str(node.kind), "instructions")
    elif node.unsafe:
        taken += node.reads_under("with") + node.reads_under("http")
    return _Exposure(shown, taken)


def _origins(node: Draft, reads: list[Read]) -> list[Read]:
    """`reads`, and what they are copies of: a map's item is part of its list, and a `set` node only renames data."""
    found = dict.fromkeys(reads)
    pending = list(found)
    while pending:
        read = pending.pop()
        name, *fields = read.path
        if not node.binds(name, read.where):
            continue
        if holder := node.children.get(("nodes", name)):
            copied = holder.reads_under("set", *fields[:1]) if _sets_fields(holder) else holder.reads_under("set")
        else:
            copied = node.reads_under("map")
        origins = [each._replace(by=read.by or read.where) for each in copied if each.path[0] not in _NOT_DATA]
        pending += (origin for origin in origins if origin not in found)
        found.update(dict.fromkeys(origins))
    return list(found)


def _sets_fields(node: Draft) -> bool:
    return isinstance(node.spec.get("set"), dict)


def _check_order(block: Draft, parts: dict[str, _Exposure], source: Source) -> None:
    bits = {name: 1 << index for index, name in enumerate(block.order)}
    before: dict[str, int] = {}
    for name in block.order:
        # A node in doubt or in a cycle has a fault already, and counts as after everything.
        before[name] = -1 if block.children["nodes", name].is_doubtful() else bits[name]
        for need in block.spec["needs"][name]:
            before[name] |= before.get(need, -1)
    shown = {name: _origins(block, part.shown) for name, part in parts.items() if part.shown}
    for name, part in parts.items():
        gates = [gate for gate in shown if part.taken and not before[name] & bits[gate] | before[gate] & bits[name]]
        taken = _origins(block, part.taken) if gates else []
        for gate in gates:
            for seen, used in product(shown[gate], taken):
                if overlap(seen.path, used.path):
                    source.report(
                        used.by or used.where,
                        f"this unsafe node takes '{spell(used.path)}', which the approval '{gate}' shows, but does "
                        f"not wait for that approval. Read ${{{gate}.value}}, or add after: [{gate}] to '{name}'.",
                    )
                    break
