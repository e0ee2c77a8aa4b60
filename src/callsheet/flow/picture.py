"""A flow as boxes and arrows, drawn as Mermaid or SVG."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from itertools import count
from typing import Any

from callsheet.errors import missing_extra
from callsheet.flow import nodes
from callsheet.flow.teams import Team
from callsheet.flow.template import Template

LONGEST_LINE = 60
_WAITING_KINDS = ("approval", "wait", "sleep")


@dataclass
class Box:
    """`arrows` join the boxes that are directly inside this one. A named arrow is followed only after a failure.

    `place` is the path of its tasks, with `*` for each item, round or call.
    """

    id: str
    kind: str
    place: str
    lines: list[str]
    inside: list[Box] = field(default_factory=list)
    arrows: list[tuple[Box, Box, str]] = field(default_factory=list)


def mermaid(flow: nodes.FlowBlock) -> str:
    return "\n".join(["flowchart TD", *_mermaid_lines(boxes(flow), "  ")])


def svg(flow: nodes.FlowBlock) -> str:
    try:
        graph = import_module("pygraphviz").AGraph(directed=True, compound="true", fontname="sans-serif")
    except ImportError:
        raise missing_extra("Drawing SVG", "graph") from None
    graph.node_attr.update(fontname="sans-serif", shape="box", style="rounded")
    graph.edge_attr.update(fontname="sans-serif")
    _add_to_graph(boxes(flow), graph, graph)
    drawn: bytes = graph.draw(format="svg", prog="dot")
    return drawn.decode()


def boxes(flow: nodes.FlowBlock) -> Box:
    root = Box("flow", flow.kind, "", [])
    _fill(root, flow, count(1))
    return root


def _place(outer: Box, name: str, place: str, node: nodes.Node, ids: Iterator[int]) -> Box:
    # Ids are made up, since a node may be named after one of Mermaid's keywords, such as `end`.
    lines = [node.label or name, _what(node), f"when {_written(node.when)}" if node.when else ""]
    box = Box(f"n{next(ids)}", node.kind, place, [_one_line(line) for line in lines if line])
    outer.inside.append(box)
    _fill(box, node, ids)
    for role, attached in (("fallback", node.fallback), ("compensate", node.compensate)):
        if attached is not None:
            outer.arrows.append((box, _place(outer, "", f"{place}/{role}", attached, ids), role))
    return box


def _fill(box: Box, node: nodes.Node, ids: Iterator[int]) -> None:
    named, each = f"{box.place}." if box.place else "", f"{box.place}[*]"
    match node:
        case nodes.Block():
            placed = {name: _place(box, name, named + name, child, ids) for name, child in node.nodes.items()}
            box.arrows += [(placed[need], placed[name], "") for name, needs in node.needs.items() for need in needs]
        case nodes.Map():
            _place(box, f"each {node.alias}", each, node.do, ids)
        case nodes.Loop():
            _place(box, "each round", each, node.do, ids)
        case nodes.Branch():
            for index, case in enumerate(node.cases):
                name = f"if {_written(case.when)}" if case.when else "otherwise"
                _place(box, name, f"{box.place}[{index}]", case.do, ids)
        case nodes.Race():
            for index, entrant in enumerate(node.entrants):
                _place(box, "", f"{box.place}[{index}]", entrant, ids)
        case Team():
            for member in node.members.values():
                _place(box, member.name, f"{named}{member.name}:*", member.node, ids)


def _what(node: nodes.Node) -> str:
    match node:
        case nodes.Call():
            return f"call {node.step.name}"
        case nodes.FlowBlock():
            return f"flow {node.name}"
        case nodes.Http():
            return f"http {node.resource}"
        case nodes.Map():
            return f"map over {_written(node.items)}"
        case nodes.Loop():
            return f"loop, at most {node.max} rounds"
        case nodes.Wait():
            return f"wait for {_written(node.event)}"
        case nodes.Sleep():
            return f"sleep {_written(node.duration)}"
    return node.kind


def _written(template: Template) -> str:
    return re.sub(r"^\$\{([^{}]*)\}$", r"\1", str(template.source))


def _one_line(text: str) -> str:
    text = "".join(char if char.isprintable() else " " for char in text)
    return text if len(text) <= LONGEST_LINE else f"{text[: LONGEST_LINE - 3]}..."


def _mermaid_lines(outer: Box, indent: str) -> Iterator[str]:
    for box in outer.inside:
        lines = [_mermaid_text(line) for line in box.lines]
        if box.inside:
            yield f'{indent}subgraph {box.id}["{" · ".join(lines)}"]'
            yield from _mermaid_lines(box, indent + "  ")
            yield f"{indent}end"
        else:
            opening, closing = ("{{", "}}") if box.kind in _WAITING_KINDS else ("[", "]")
            yield f'{indent}{box.id}{opening}"{"<br/>".join(lines)}"{closing}'
    for source, target, role in outer.arrows:
        yield f"{indent}{source.id} {f'-. {role} .->' if role else '-->'} {target.id}"


def _mermaid_text(text: str) -> str:
    """Mermaid reads HTML, Markdown, maths, icons and directives inside a label, so only plain characters stay."""
    return re.sub(r"[^\w .,()=+/?!'-]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"#{ord(found[0])};", text)


def _add_to_graph(outer: Box, cluster: Any, graph: Any) -> None:
    for box in outer.inside:
        label = "\\n".join(html.escape(line).replace("\\", "\\\\") for line in box.lines)
        if box.inside:
            _add_to_graph(box, cluster.add_subgraph(name=f"cluster_{box.id}", label=label, style="rounded"), graph)
        else:
            cluster.add_node(box.id, label=label, shape="hexagon" if box.kind in _WAITING_KINDS else "box")
    for source, target, role in outer.arrows:
        # Graphviz joins only nodes, so an arrow aims at one inside a cluster and is cut at the cluster's edge.
        cuts = {end: f"cluster_{box.id}" for end, box in (("ltail", source), ("lhead", target)) if box.inside}
        style = "dashed" if role else "solid"
        graph.add_edge(_leaf(source, -1).id, _leaf(target, 0).id, label=role, style=style, **cuts)


def _leaf(box: Box, position: int) -> Box:
    return _leaf(box.inside[position], position) if box.inside else box
