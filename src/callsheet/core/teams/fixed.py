"""Keeps what the flow has fixed for a call out of the error that its decider is told."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from callsheet.config.credentials import HIDDEN, hide_recognised, spellings
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.expression_syntax import Expression, part_of_text, split
from callsheet.flow.nodes import FlowBlock, Http, Work
from callsheet.flow.teams import ARGS, Team
from callsheet.flow.template import SPREAD, ExpressionError, Template
from callsheet.flow.values import Json, JsonObject, Violation, encode
from callsheet.paths import FALLBACK

MOST_FIXED_BYTES = 20_000  # searching an error for more would hold up the scheduler
EXCERPT = 12  # characters in a row that give part of a value away
SHORT = 6  # a shorter value is hidden only where it stands alone, or "ann" would be found in "cannot"
_WITHHELD = "(The message is left out, since it may hold inputs that the flow has fixed.)"


def error_for_decider(run: Run, call: Task, error: JsonObject) -> str:
    try:
        fixed = [value for task in _path_to(run, call, error["task"]) for value in _fixed_values(run, task)]
        if len(encode(fixed)) > MOST_FIXED_BYTES:
            return f"{error['type']}: {_WITHHELD}"
    except (ExpressionError, Violation):  # then the error is about those values, which are not to be had
        return f"{error['type']}: {_WITHHELD}"
    # Credentials too: the core's own errors, and those of an earlier release, have passed no executor's masking.
    return f"{error['type']}: {hide_recognised(_without(set(_texts(fixed)), error['message']))}"


def _path_to(run: Run, call: Task, origin: str) -> Iterator[Task]:
    """From the call down to where its error began. A sub-flow has nothing of its caller's but its `with`."""
    failed = run.at(origin)
    line = [*reversed(failed.ancestors()), failed]
    yield call
    for above, task in pairwise(line[line.index(call) :] if call in line else ()):
        if isinstance(above.node, FlowBlock | Team) and task.key != FALLBACK:
            return
        yield task


def _fixed_values(run: Run, task: Task) -> Iterator[Json]:
    node = task.node
    if isinstance(node, Team) and isinstance(node.decider, Work):
        written = node.decider.args.source
        yield from _values(run, task, written.get("inputs", written.get("goal")))
    elif isinstance(node, Http):
        written = node.args.source
        yield from _expressions(run, task, written.get("path", ""))
        yield from _values(run, task, [written.get("query"), written.get("json")])
    elif isinstance(node, Work | FlowBlock) and node.args is not None:
        yield from _values(run, task, node.args.source)


def _values(run: Run, task: Task, written: Json) -> Iterator[Json]:
    """Each literal and each expression by itself, since an error may quote only one part of a text."""
    if isinstance(written, dict):
        written = [item for key, item in written.items() if key is not SPREAD]
    if isinstance(written, list):
        for item in written:
            yield from _values(run, task, item)
    elif isinstance(written, str):
        yield from (part.strip(" /:-_.") for part in split(written) if isinstance(part, str))
        yield from _expressions(run, task, written)
    else:
        yield written


def _expressions(run: Run, task: Task, text: str) -> Iterator[Json]:
    from callsheet.core.scope import evaluate  # that module imports this package's rounds

    for part in split(text):
        if isinstance(part, Expression) and (template := Template(part_of_text(text, part))).names != {ARGS}:
            yield evaluate(run, task, template)


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _texts([*value.values(), *(key for key in value if not key.isidentifier())])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield from (*spellings(value), html.escape(value), " ".join(value.split()))
    elif value is not None:
        yield str(value)
        if not isinstance(value, bool):
            with suppress(OverflowError):
                yield from (f"{value:,}", f"{value:.2f}", f"{value:,.2f}", str(value).removesuffix(".0"))


def _without(texts: set[str], message: str) -> str:
    """In any case, and also where only an excerpt or a shortened form is quoted."""
    folded, spans = _folded(message), []
    wanted = {_folded(text) for text in texts if text.strip()}
    for text in wanted:
        if len(text) < EXCERPT and text in folded:
            spans += [match.span() for match in re.finditer(_standing_alone(text), folded)]
    excerpts = {text[at : at + EXCERPT] for text in wanted for at in range(len(text) - EXCERPT + 1)}
    spans += [(at, at + EXCERPT) for at in range(len(folded)) if folded[at : at + EXCERPT] in excerpts]
    starts = {text[:size] for text in wanted for size in range(3, EXCERPT)}
    ends = {text[-size:] for text in wanted for size in range(3, EXCERPT)}
    for cut in re.finditer(r"\.\.\.|…", folded):
        left, right = cut.span()
        spans += [(at, left) for at in range(max(left - EXCERPT, 0), left) if folded[at:left] in starts]
        spans += [(right, at) for at in range(right, right + EXCERPT) if folded[right:at] in ends]
    pieces: list[str] = []
    shown_from = 0
    for start, end in sorted(spans):
        if start > shown_from or not pieces:
            pieces += (message[shown_from:start], HIDDEN)
        shown_from = max(shown_from, end)
    return "".join([*pieces, message[shown_from:]])


def _folded(text: str) -> str:
    """Of the same length: this capital is the only one whose lower case is two characters."""
    return text.replace("İ", "i").lower()


def _standing_alone(text: str) -> str:
    if len(text) >= SHORT:
        return re.escape(text)
    neighbour = "[0-9]" if text[0].isdigit() else "[a-z]"
    return rf"(?:(?<!{neighbour})|(?<=%..)|(?<=\\.)){re.escape(text)}(?!{neighbour})"
