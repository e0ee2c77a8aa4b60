"""One effect has one identity: the last word before work starts, whatever brought it here again."""

from __future__ import annotations

from typing import Final

from callsheet.core import doubt, failure, family, keys, writes
from callsheet.core.approvals import asking_again
from callsheet.core.commands import BARRED, Outcome
from callsheet.core.decision import Decision
from callsheet.core.run import Loan, Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Work
from callsheet.paths import COMPENSATE
from callsheet.states import READY, SUCCEEDED

NEEDS_NAMING: Final = "naming"  # the detail of a task that waits for a person to say that it may run


def holds_repeat(d: Decision, task: Task, inputs: str, *, is_safe: bool) -> bool:
    """For READY work that has run before. True if it must wait, since it would now be a second effect."""
    if not (task.done_before or task.in_doubt or task.cut_off) or (is_safe and inputs == task.inputs):
        return False
    if task.named:
        return task.done_before is not None and asking_again.holds(d, task, task.done_before)
    done = "was done before" if task.stood else "may have been done before"
    why = "its inputs have changed" if is_safe else "it is not safe to repeat"
    if is_safe and task.inputs is None:
        why = "its request id is spent, as after a compensation around it that may have left it out"
    ask_to_name(d, task, "AlreadyDone", f"it {done}, and {why}, so running it could have its effect a second time")
    return True


def holds_barred(d: Decision, task: Task, inputs: str) -> bool:
    """For READY work that is known to write. True if it must wait for a person."""
    if why := _bar_on(d.run, task, inputs):
        ask_to_name(d, task, BARRED, why)
    return why is not None


def holds_undoing(d: Decision, task: Task) -> bool:
    """For a READY compensation. True if it must wait, since it would undo what another run did or relies on."""
    run, subject = d.run, task.parent
    assert subject is not None
    if task.named:
        return False
    if borrowers := {loan.borrower for loan in run.history.loans(run.id, subject.path) if _is_relied_on(run, loan)}:
        whose = f"whose result was taken by run {writes.named(sorted(borrowers))}"
    elif borrowed := [each.path for each in writes.standing(run, subject) if each.borrowed]:
        whose = f"of which another run did {writes.named(borrowed)}"
    elif shared := [each.path for each in writes.standing(run, subject) if each.done_otherwise]:
        whose = f"of which another run with the same key may have done {writes.named(shared)}"
    else:
        return False
    ask_to_name(d, task, "Borrowed", f"it would undo '{subject.path}', {whose}")
    return True


def _is_relied_on(run: Run, loan: Loan) -> bool:
    """Another run may always be retried. Within this one, a borrower that is being stopped needs it no more."""
    lent = run.at(loan.task)
    if lent.round_of_work != loan.round:
        return False
    if loan.borrower != run.id:
        return True
    borrower = run.at(loan.borrowing_task)
    return borrower.borrowed and not any(above.stop or above.redo for above in borrower.ancestors())


def why_barred(run: Run, task: Task, inputs: str) -> str | None:
    """Why a step that has not said whether it writes may run only as a read."""
    if not task.unbarred and (doubtful := doubt.passed_before(run, task)):
        return f"it comes after '{doubtful}', which failed and may have had its effect"
    return _bar_on(run, task, inputs)


def _bar_on(run: Run, task: Task, inputs: str) -> str | None:
    node, line = task.node, (task, *task.ancestors())
    assert isinstance(node, Work)
    is_same = inputs == task.inputs
    has_key = keys.is_keyed(node)
    if (
        task.unbarred
        or (is_same and (task.done_before or task.cut_off))
        or any(each.key == COMPENSATE for each in line)
    ):
        return None
    actions, around = writes.actions(node), {each.path for each in line}
    kept = (bar for each in line if each.bars for bar in writes.bars_of(each))
    bars = (bar for bar in kept if bar.action in actions and bar.path in around)
    binding = (bar for bar in bars if not (is_same and bar.spares_same_inputs) and not (has_key and bar.spares_keys))
    return next((bar.why for bar in binding), None)


def name(d: Decision, task: Task) -> None:
    """A person's word that a task which waits for it may run."""
    is_barred = d.run.read(task.error)["type"] == BARRED
    if is_barred and _bar_on(d.run, task, ""):
        family.note_repeats(d, [task.path])
    d.move(task, "release", error=None, unbarred=True, named=task.named or not is_barred)


def ask_to_name(d: Decision, task: Task, type: str, message: str) -> None:
    error = failure.keep_error(d, task, {"type": type, "message": message})
    d.move(task, "hold" if task.state == READY else "block", reason="human", detail=NEEDS_NAMING, error=error)


def hear_from_cut_off(d: Decision, task: Task, outcome: Outcome) -> None:
    """An attempt that was interrupted says whether it had read its request id, and so whether it was a write."""
    if outcome.read_id:
        d.note(task, "doubt", cut_off=None, read_id=True, in_doubt=task.state != SUCCEEDED)
        return
    d.note(task, "cleared", cut_off=None)
    if task.detail == NEEDS_NAMING and task.reason == "human":
        d.move(task, "release", error=None)
