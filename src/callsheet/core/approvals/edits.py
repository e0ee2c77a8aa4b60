"""A level's condition sees an approver's edit. Otherwise raising an amount would slip it past the next level."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from callsheet.core import scope
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Approval
from callsheet.flow.template import Template
from callsheet.flow.values import Json

_PLAIN_PATH = re.compile(r"\$\{\s*([^\W\d]\w*(?:\.\w+)*)\s*\}")


def holds(run: Run, task: Task, node: Approval, condition: Template, shown: Json) -> bool:
    """Whether it holds of the data as it was or as it is now shown: an edit can add a level, but never remove one."""
    if scope.evaluate(run, task, condition):
        return True

    def as_edited(name: str) -> Json:
        value = scope.evaluate(run, task, Template(f"${{{name}}}"))
        for (root, *fields), part in _copies(node.show.source, shown):
            value = _with(value, fields, part) if root == name else value
        return value

    return shown != scope.evaluate(run, task, node.show) and bool(condition.evaluate(as_edited))


def _copies(written: Json, shown: Json) -> Iterator[tuple[list[str], Json]]:
    """The parts of `show` that are data as it stands, such as `${order.amount}`, each with its value now."""
    if isinstance(written, str) and (path := _PLAIN_PATH.fullmatch(written)):
        yield path[1].split("."), shown
    elif isinstance(written, dict) and isinstance(shown, dict):
        for key in (key for key in written if key in shown):
            yield from _copies(written[key], shown[key])
    elif isinstance(written, list) and isinstance(shown, list):
        for each, part in zip(written, shown, strict=False):
            yield from _copies(each, part)


def _with(value: Json, fields: Sequence[str], part: Json) -> Json:
    if not fields:
        return part
    return value | {fields[0]: _with(value.get(fields[0]), fields[1:], part)} if isinstance(value, dict) else value
