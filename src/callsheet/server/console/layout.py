"""Where a flow's boxes and arrows go. Graphviz gives only positions: no label passes through it."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module

from callsheet.flow.cycles import reachable
from callsheet.flow.nodes import FlowBlock
from callsheet.flow.picture import Box, boxes

MOST_BOXES = 200
LEAF_WIDTH, LEAF_HEIGHT = 176, 50
HEADER, PADDING, GAP = 48, 10, 6
MOST_ABREAST = 2
TEXT_MARGINS = 50
TITLE_CHARACTER, NOTE_CHARACTER = 7.0, 5.9  # the mean width of one, in pixels
WIDEST_TITLE = 240
POINTS_PER_INCH = 72


@dataclass(slots=True)
class Placed:
    """Positions are from the corner of the box that holds it. Each arrow is an SVG path and its role."""

    box: Box
    width: float
    height: float
    x: float = 0.0
    y: float = 0.0
    inside: list[Placed] = field(default_factory=list)
    arrows: list[tuple[str, str]] = field(default_factory=list)
    inset: float = 0.0  # centres what is inside

    def fitted(self, text: str, character: float = NOTE_CHARACTER) -> str:
        room = (self.width - TEXT_MARGINS) / character
        if _columns(text) <= room + 0.01:
            return text
        while _columns(text) > room - 1:
            text = text[:-1]
        return f"{text}…"

    @property
    def title(self) -> str:
        return self.fitted(self.box.lines[0], TITLE_CHARACTER)


@lru_cache(maxsize=64)
def lay_out(flow: FlowBlock) -> Placed | None:
    """None if there are too many boxes to read."""
    root = boxes(flow)
    return _arranged(root) if _count(root) <= MOST_BOXES else None


def _count(box: Box) -> int:
    return 1 + sum(map(_count, box.inside))


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def _sized(box: Box) -> Placed:
    least = max(LEAF_WIDTH, min(_columns(box.lines[0]) * TITLE_CHARACTER, WIDEST_TITLE) + TEXT_MARGINS)
    if not box.inside:
        return Placed(box, least, LEAF_HEIGHT)
    placed = _arranged(box)
    width = max(least, placed.width + 2 * PADDING)
    placed.inset, placed.width, placed.height = (width - placed.width) / 2, width, placed.height + HEADER + PADDING
    return placed


def _arranged(outer: Box) -> Placed:
    """Each level is laid out by itself, so that an arrow ends at a container's edge."""
    inside = {box.id: _sized(box) for box in outer.inside}
    if not inside:
        return Placed(outer, LEAF_WIDTH, LEAF_HEIGHT)
    if outer.kind not in ("flow", "block") and not outer.arrows and len(inside) > MOST_ABREAST:
        return _stacked(outer, list(inside.values()))
    graph = import_module("pygraphviz").AGraph(directed=True, nodesep=0.16, ranksep=0.34)
    for id, each in inside.items():
        width, height = each.width / POINTS_PER_INCH, each.height / POINTS_PER_INCH
        graph.add_node(id, label="", shape="box", fixedsize="true", width=width, height=height)
    arrows = _direct(outer)
    for source, target in arrows:
        graph.add_edge(source, target, arrowhead="none")
    graph.layout(prog="dot")
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))
    for id, each in inside.items():
        x, y = map(float, graph.get_node(id).attr["pos"].split(","))
        each.x, each.y = round(x - each.width / 2), round(height - y - each.height / 2)
    paths = [(_path(graph.get_edge(*ends).attr["pos"], height), role) for ends, role in arrows.items()]
    return Placed(outer, round(width), round(height), inside=list(inside.values()), arrows=paths)


def _stacked(outer: Box, inside: list[Placed]) -> Placed:
    width, y = max(each.width for each in inside), 0.0
    for each in inside:
        each.inset += (width - each.width) / 2
        each.y, each.width, y = y, width, y + each.height + GAP
    return Placed(outer, width, y - GAP, inside=inside)


def _direct(outer: Box) -> dict[tuple[str, str], str]:
    """Leaves out an arrow that a longer way already implies."""
    after: dict[str, list[str]] = {box.id: [] for box in outer.inside}
    for source, target, _ in outer.arrows:
        after[source.id].append(target.id)
    beyond = {id: {far for near in nexts for far in reachable(after, near)} for id, nexts in after.items()}
    return {(source.id, target.id): role for source, target, role in outer.arrows if target.id not in beyond[source.id]}


def _path(spline: str, height: float) -> str:
    points = (point.split(",") for point in spline.split())
    first, *rest = (f"{float(x):.1f},{height - float(y):.1f}" for x, y in points)
    return f"M{first} C{' '.join(rest)}"
