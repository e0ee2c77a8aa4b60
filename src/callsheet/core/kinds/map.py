"""One task per item, created only as there is room for it."""

from __future__ import annotations

from callsheet.core import failure, scope
from callsheet.core.approvals import grounds
from callsheet.core.decision import Decision
from callsheet.core.structure import may_wait
from callsheet.core.task import UNREAD, Task
from callsheet.flow.approval_order import holds_approval
from callsheet.flow.nodes import Map
from callsheet.flow.values import MAX_VALUE_BYTES, Json, TooLarge, Violation, encode
from callsheet.states import CREATED, PASSED, SKIPPED

MAX_ITEMS = 1_000_000
_LONG_LIST = 5000
_WORTH_NOTING = 1024  # bytes of outputs. Noting less would cost each small item an event


def enter(d: Decision, task: Task, node: Map) -> None:
    memo = scope.map_memo(d.run, task, node)
    count = len(memo.items)
    if count > MAX_ITEMS:
        raise Violation(f"map has {count:,} items; the limit is {MAX_ITEMS:,}. Map over batches of them")
    if holds_approval(node.do) and grounds.are_lacking(d.run, task, node.items):
        d.note(task, "unanswered", unanswered=True)
    if task.reentered:
        kept = [item for item in d.run.children(task, range(count)) if item.state in PASSED]
        excused = sum(item.state == SKIPPED and item.error is not None for item in kept)
        d.note(task, "recount", cursor=0, excused=excused)
        if (size := sum(map(_size_as_item, d.run.outputs(kept)))) >= _WORTH_NOTING:
            _note_gathered(d, task, size)
    if count > _LONG_LIST or (count > scope.ITEMS_PER_PAGE and may_wait(node.do)):
        _store_pages(d, task, memo.items)
    _advance(d, task, node)


def _store_pages(d: Decision, task: Task, items: list[Json]) -> None:
    """Or each answer, and each look at an item, would work out all the items again to find its own."""
    prefix = f"items.{d.run.head.seq}."
    for page, first in enumerate(range(0, len(items), scope.ITEMS_PER_PAGE)):
        d.run.new_payloads[f"{prefix}{page}"] = d.run.encode(items[first : first + scope.ITEMS_PER_PAGE], "items")
    is_first = task.round == 1  # or else its items may have used something already. A fork inherits no usage
    d.note(task, "page", size=len(items), pages=prefix, **({"used": {}} if is_first else {}))


def child_finished(d: Decision, task: Task, node: Map, child: Task) -> None:
    assert isinstance(child.key, int)
    if child.value is not UNREAD:
        _gather(d, task, child.key, child.value)
    _advance(d, task, node)


def _advance(d: Decision, task: Task, node: Map) -> None:
    run, index = d.run, task.cursor
    count = task.size or len(scope.map_memo(run, task, node).items)
    while task.stop is None:
        # Inside the loop, because an item whose `when` cannot be evaluated fails as it is offered.
        if task.excused and node.min_success is not None and (count - task.excused) / count < node.min_success:
            message = f"{task.excused} of {count} items failed, and min_success is {node.min_success:g}"
            failure.fail(d, task, failure.keep_error(d, task, {"type": "TooManyFailures", "message": message}))
            return
        if index >= count or task.ongoing >= node.concurrency:
            break
        item = run.child(task, index, new=not task.reentered)
        index += 1
        if item.state == CREATED:
            d.offer(item)
        elif index == count:
            d.note(task, "recount", cursor=count)  # or every later step would pass over the kept items again
    if index >= count and not task.ongoing and task.stop is None:
        seen = task.memo.outputs if task.memo else {}
        unseen = [index for index in range(count) if index not in seen]
        for index, output in zip(unseen, run.outputs(run.children(task, unseen)), strict=True):
            _size_as_item(output)
            seen[index] = output
        outputs = [seen[index] for index in range(count)]
        d.complete(task, outputs, run.encode(outputs, "output", trusted=True))


def _gather(d: Decision, task: Task, index: int, output: Json) -> None:
    size = _size_as_item(output)
    if (memo := task.memo) is not None:
        memo.outputs[index] = output
        size += memo.unnoted
        memo.unnoted = size if size < _WORTH_NOTING else 0
    if size >= _WORTH_NOTING:
        _note_gathered(d, task, task.gathered + size)


def _note_gathered(d: Decision, task: Task, size: int) -> None:
    d.note(task, "gather", gathered=size)
    if task.gathered > MAX_VALUE_BYTES:
        raise TooLarge(
            f"the outputs of its items so far come to over {MAX_VALUE_BYTES // 2**20} MiB, which is the limit for "
            "the map's own. Have each return less, or a cs.Artifact"
        )


def _size_as_item(output: Json) -> int:
    """It also proves that the output fits one level deeper. Proving that of all at once would hold up other runs."""
    return len(encode([output], "output")) - 1
