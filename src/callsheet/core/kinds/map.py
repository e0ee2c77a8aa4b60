"""One task per item, created only as there is room for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.core import failure, scope
from callsheet.core.states import CREATED, SKIPPED
from callsheet.core.task import UNREAD, Task
from callsheet.flow.nodes import Map
from callsheet.flow.values import Json, Violation, encode

if TYPE_CHECKING:
    from callsheet.core.decision import Decision

MAX_ITEMS = 1_000_000


def enter(d: Decision, task: Task, node: Map) -> None:
    memo = scope.map_memo(d.run, task, node)
    count = len(memo.items)
    if count > MAX_ITEMS:
        raise Violation(f"map has {count:,} items; the limit is {MAX_ITEMS:,}. Map over batches of them")
    if task.reentered:
        excused = sum(item.state == SKIPPED and item.error is not None for item in d.run.children(task, range(count)))
        d.note(task, "recount", cursor=0, excused=excused)
    _advance(d, task, node, memo)


def child_finished(d: Decision, task: Task, node: Map, child: Task) -> None:
    assert isinstance(child.key, int)
    memo = scope.map_memo(d.run, task, node)
    if child.value is not UNREAD:
        _gather(memo, child.key, child.value)
    _advance(d, task, node, memo)


def _advance(d: Decision, task: Task, node: Map, memo: scope.MapMemo) -> None:
    run, count, index = d.run, len(memo.items), task.cursor
    while task.stop is None:
        # Inside the loop, because an item whose `when` cannot be evaluated fails as it is offered.
        if task.excused and node.min_success is not None and (count - task.excused) / count < node.min_success:
            message = f"{task.excused} of {count} items failed, and min_success is {node.min_success:g}"
            failure.fail(d, task, failure.keep_error(d, task, {"type": "TooManyFailures", "message": message}))
            return
        if index >= count or len(task.open) >= node.concurrency:
            break
        item = run.child(task, index, new=not task.reentered)
        index += 1
        if item.state == CREATED:
            d.offer(item)
        elif index == count:
            d.note(task, "recount", cursor=count)  # or every later step would pass over the kept items again
    if index >= count and not task.open and task.stop is None:
        unseen = [index for index in range(count) if index not in memo.outputs]
        for index, output in zip(unseen, run.outputs(run.children(task, unseen)), strict=True):
            _gather(memo, index, output)
        outputs = [memo.outputs[index] for index in range(count)]
        d.complete(task, outputs, encode(outputs, "output", trusted=True))


def _gather(memo: scope.MapMemo, index: int, output: Json) -> None:
    encode([output], "output")  # that it fits one level deeper; proving that of all at once would hold up other runs
    memo.outputs[index] = output
