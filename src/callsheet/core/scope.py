"""What the names in a task's expressions stand for."""

from __future__ import annotations

from functools import partial

from msgspec import Struct
from pydantic_core import to_json

from callsheet.core.dormancy import is_in_a_map
from callsheet.core.inputs import Validated
from callsheet.core.run import Run
from callsheet.core.structure import holds_map, may_wait
from callsheet.core.task import Task
from callsheet.core.teams import rounds
from callsheet.core.teams.arguments import arguments
from callsheet.flow.nodes import Block, FlowBlock, Loop, Map
from callsheet.flow.teams import ARGS, BRIEFING, Gate, Team
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.unset import with_marks
from callsheet.flow.values import Json, JsonObject, Violation, digest
from callsheet.paths import ATTACHMENTS, FALLBACK, Key

ITEMS_PER_PAGE = 32


class BlockMemo(Struct, gc=False):
    unfinished: set[str] | None = None
    given: bytes | None = None  # a new run's input, until it is needed
    constants: JsonObject | None = None
    verdict: Validated | None = None  # on a sub-flow's input, until it begins


class MapMemo(Struct, gc=False):
    items: list[Json]
    outputs: dict[int, Json]  # of the items that were seen to finish, whose tasks need not stay in memory
    unnoted: int = 0  # bytes of those, beyond Task.gathered


def evaluate(run: Run, task: Task, template: Template) -> Json:
    """As seen from `task`'s own place: its siblings and what is around them."""
    return template.evaluate(partial(_look_up, run, task, task.parent, task.key))


def evaluate_inside(run: Run, task: Task, template: Template) -> Json:
    """As seen by the children of the block `task`."""
    return template.evaluate(partial(_look_up, run, task, task, ""))


def evaluate_on_result(run: Run, task: Task, template: Template, result: Json) -> Json:
    return template.evaluate(
        lambda name: result if name == "result" else _look_up(run, task, task.parent, task.key, name)
    )


def block_memo(task: Task) -> BlockMemo:
    if task.memo is None:
        task.memo = BlockMemo()
    memo: BlockMemo = task.memo
    return memo


def flow_constants(run: Run, task: Task, node: FlowBlock) -> JsonObject:
    """`input` and `shared`. A sub-flow's are worked out again after a restart, unless its types changed them."""
    memo = block_memo(task)
    if memo.constants is None:
        if node.args is None:
            given = run.decode(memo.given) if memo.given else run.shared_value(task.input)
            memo.given = None
        elif holds_map(node) and may_wait(node) and not is_in_a_map(task):
            given = _remembered_input(run, task, node)
        else:
            given = _settled_input(run, task, node)
        memo.constants = {"input": given, "shared": node.shared.evaluate({"input": given}.__getitem__)}
    return memo.constants


def _remembered_input(run: Run, task: Task, node: FlowBlock) -> Json:
    """Each answer to an item may read it. It follows from what `with` reads, which is quick to compare if shared."""
    assert node.args is not None
    reads = [_look_up(run, task, task.parent, task.key, name) for name in node.args.names]
    key = run.head.span_id, task.path, node, task.inputs, task.settled
    if (found := run.history.remembered.get(key)) and all(map(_is_same, reads, found[0])):
        found[0][:] = reads  # which may be other copies, that the next answer will have too
        return found[1]
    given = _settled_input(run, task, node)
    run.history.remembered.offer(key, (reads, given), len(to_json([reads, given])))
    return given


def _is_same(value: Json, other: Json) -> bool:
    """As bytes, because Python takes 1, 1.0 and true for the same."""
    return value is other or with_marks(to_json(value), value) == with_marks(to_json(other), other)


def _settled_input(run: Run, task: Task, node: FlowBlock) -> Json:
    given = passed_input(run, task, node)
    return run.read(task.settled) if task.settled and task.inputs == digest(run.encode(given), 8) else given


def passed_input(run: Run, task: Task, node: FlowBlock) -> Json:
    assert node.args is not None
    return node.input.admit(evaluate(run, task, node.args), "input", extra="refuse")


def map_memo(run: Run, task: Task, node: Map) -> MapMemo:
    if task.memo is None:
        items = evaluate(run, task, node.items)
        if not isinstance(items, list):
            raise Violation(f"map needs a list, and {node.items.source} gave {type(items).__name__}")
        task.memo = MapMemo(items, {})
    memo: MapMemo = task.memo
    return memo


def _item(run: Run, task: Task, node: Map, index: int) -> Json:
    if task.memo is None and task.pages is not None:
        if run.last_page[0] != (ref := f"{task.pages}{index // ITEMS_PER_PAGE}"):
            run.last_page = ref, run.read(ref)
        return run.last_page[1][index % ITEMS_PER_PAGE]
    return map_memo(run, task, node).items[index]


def _look_up(run: Run, reader: Task, parent: Task | None, key: Key, name: str) -> Json:
    while parent is not None:
        node = parent.node
        if key in ATTACHMENTS:
            if name == "result" and key != FALLBACK:
                return run.output(parent)
        elif type(node) is Gate:
            if not key:
                return run.output(run.child(parent, name))
            if name == ARGS and key == "call":
                return node.free(run.output(run.child(parent, "approval"))["value"])
        elif isinstance(node, Block):
            if name in node.nodes:
                return run.output(run.child(parent, name))
            if isinstance(node, FlowBlock):
                if name in ("input", "shared"):
                    return flow_constants(run, parent, node)[name]
                break
        elif isinstance(node, (Map, Loop)) and isinstance(key, int):
            if name == "index":
                return key
            if isinstance(node, Map):
                if name == node.alias:
                    return _item(run, parent, node, key)
            elif name == "previous":
                if key:
                    return run.output(run.child(parent, key - 1))
                return evaluate(run, parent, node.start) if node.start else None
        elif isinstance(node, Team):
            if isinstance(key, int):
                if name == BRIEFING:
                    return rounds.briefing(run, parent, node, key)
                reader = parent  # a round reads the team's own `with`
            elif name == ARGS:
                return arguments(rounds.team_memo(run, parent).record, rounds.assignment_at(run, parent, key))
        key = parent.key
        parent = parent.parent
    if name == "previous":
        return run.read(reader.previous)
    if name == "feedback":
        return run.read(next((task.feedback for task in (reader, *reader.ancestors()) if task.feedback), None))
    raise ExpressionError(f"'{name}' is not in scope")
