"""A run and its forks are one piece of business, so none of them does a write that another has done or could do."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from callsheet import paths
from callsheet.core import writes
from callsheet.core.approvals import added_signers
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.structure import child_node
from callsheet.core.task import Task
from callsheet.errors import WouldRepeat
from callsheet.flow.nodes import Approval, Block, Node
from callsheet.flow.values import JsonObject
from callsheet.states import FAILED, OPEN, SKIPPED


class Write(Struct, frozen=True):
    """`actions` tell it where the flow has changed, and `why` says what its run has to do with it.

    One that is not sure to be a write, or to be repeated, needs no naming. It waits for a person if it comes to that.
    """

    task: str
    actions: frozenset[str]
    why: str
    is_sure: bool = True
    is_done: bool = False
    within: str = ""  # the only part of another run in which it could be repeated
    inputs: str | None = None  # their digest, if it is done
    may_move: bool = False  # another run could repeat it at another path


def writes_of(run: Run, *, with_borrowed: bool = False, goes_on: bool = True) -> list[Write]:
    """All that a run could still do, if it `goes_on`, and all that it has done."""
    found = []
    if goes_on and run.root.state in OPEN and run.root.stop is None:
        # Even what has ended, since a send-back or a container's retry can bring it round again.
        why = f"run {run.id} could do it too, unless it is cancelled or the fork replaces it"
        found = [
            Write(path, writes.possible(node), why, writes.holds_known_write(node))
            for path, node in _units(run.root.node)
        ]
    for task in run.below(run.root):
        if (with_borrowed or not task.borrowed) and (writes.stands(task) or is_unreported(run, task)):
            why = f"run {run.id} {'has' if task.stood or writes.has_result(task) else 'may have'} done it"
            is_sure = writes.is_write(task) or not writes.is_sure_to_be_reached((task, *task.ancestors()))
            found.append(Write(task.path, _ways_to_do(task), why, is_sure, is_done=True, inputs=inputs_of(task)))
    return found


def inputs_of(task: Task) -> str | None:
    return task.inputs or task.borrowed_inputs


def _ways_to_do(task: Task) -> frozenset[str]:
    """Its action, and those that stand in for it or for which it stands in."""
    found = writes.possible(task.node)
    for below, above in pairwise((task, *task.ancestors())):
        if other_way := above.node if below.key == paths.FALLBACK else above.node.fallback:
            found |= writes.possible(other_way)
    return found


class Record(Struct, frozen=True):
    """What a run means for its relatives, which outlives it."""

    writes: list[Write]
    has_refused: bool
    signers: Sequence[JsonObject] = ()  # see added_signers.py

    @staticmethod
    def of(run: Run) -> Record:
        tasks = run.below(run.root) if run.has_approval else []
        return Record(writes_of(run), any(_was_refused(run, task) for task in tasks), run.root.signers_added)


def _was_refused(run: Run, task: Task) -> bool:
    """Whether an approval's people would not have it as it was shown, wanted another's signature, or let it expire."""
    if not isinstance(task.node, Approval) or task.borrowed:
        return False
    is_rejected = task.output is not None and not run.output(task)["approved"]
    is_incomplete = task.output is None and bool(added_signers.by_level(task))
    return is_rejected or is_incomplete or task.state == FAILED or task.edited or task.sent_back is not None


def is_unreported(run: Run, task: Task) -> bool:
    """Whether an attempt that may be a write has yet to say how it ended."""
    return bool(task.cut_off) or (task.path in run.live and bool(writes.possible(task.node)))


def repeated(run: Run, flow: Node, is_kept: Callable[[Task], bool], others: Iterable[Write]) -> list[Write]:
    """Those of `others` that a run could do too, if it goes on with `flow` and keeps some of `run`, which is loaded."""
    ahead = _actions_ahead(run.root, flow, is_kept)

    def as_repeated(write: Write) -> Write | None:
        task: Task | None = run.root
        node: Node | None = flow
        kept = None
        for key in paths.split(write.task):
            task, node = task and task.children.get(key), node and child_node(node, key)
            kept = kept or (task if task is not None and node is not None and is_kept(task) else None)
        if kept is None and node is not None and writes.possible(node):
            return replace(write, may_move="[" in write.task)
        if kept is not None and task is not None and writes.stands(task):
            is_the_same = None in (write.inputs, inputs_of(task)) or write.inputs == inputs_of(task)
            return None if is_the_same or not write.actions & ahead else replace(write, may_move=True)
        # This run goes without it there. So it may do the job another way, or come round to it after a send-back.
        if (write.is_done and ahead) or (write.actions & ahead and (kept is None or kept.state == SKIPPED)):
            return replace(write, may_move=True)
        return None if kept is None else replace(write, is_sure=False, within=kept.path)

    return list(filter(None, map(as_repeated, others)))


def refuse_unnamed(verb: Literal["retry", "fork"], repeats: Mapping[str, str], named: Iterable[str]) -> None:
    """`repeats` says of each task why doing it would be a repeat."""
    agreed = set(named)
    if unnamed := {path: why for path, why in repeats.items() if path not in agreed}:
        listed = [f"{repr(path) if verb == 'retry' else path} ({why})" for path, why in islice(unnamed.items(), 5)]
        listed += [f"and {len(unnamed) - 5:,} more"] if len(unnamed) > 5 else []
        lead = "The retry would repeat" if verb == "retry" else "The fork would repeat unsafe steps:"
        raise WouldRepeat(f"{lead} {'; '.join(listed)}.", unnamed)


def to_be_named(conflicts: Iterable[Write]) -> dict[str, str]:
    return {write.task: write.why for write in conflicts if write.is_sure}


def note(d: Decision, conflicts: Sequence[Write], named: Collection[str]) -> None:
    """Tells a run that goes on which of its writes are its family's too."""
    unnamed = (write for write in conflicts if write.task not in named)
    writes.bar(
        d,
        [writes.Bar(write.within, action, write.why) for write in unnamed for action in sorted(write.actions)],
    )
    note_repeats(d, ["" if write.may_move else write.task for write in conflicts if write.task in named])


def note_repeats(d: Decision, paths: Sequence[str]) -> None:
    if paths and d.run.has_approval:
        root = d.run.root
        d.note(root, "repeat", repeating={**(root.repeating or {}), **dict.fromkeys(paths, d.run.head.seq)})


def _units(node: Node, path: str = "") -> Iterator[tuple[str, Node]]:
    """The parts of a flow that may write, as far down as their paths are known before it runs."""
    if isinstance(node, Block) and node.fallback is None:
        for name, inner in node.nodes.items():
            yield from _units(inner, paths.join(path, name))
    elif writes.possible(node):
        yield path, node


def _actions_ahead(task: Task | None, node: Node, is_kept: Callable[[Task], bool]) -> frozenset[str]:
    if task is not None and is_kept(task):
        return frozenset()
    if task is None or not isinstance(node, Block) or node.fallback is not None:
        return writes.possible(node)
    return frozenset().union(
        *(_actions_ahead(task.children.get(name), each, is_kept) for name, each in node.nodes.items())
    )
