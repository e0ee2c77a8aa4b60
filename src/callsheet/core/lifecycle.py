"""Carries one input through a run until nothing more follows from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from callsheet.core import budgets, compensation, failure, scope, validation
from callsheet.core.approvals import asking_again, grounds, routes
from callsheet.core.decision import Decision, begin
from callsheet.core.kinds import KINDS, approval
from callsheet.core.task import Task
from callsheet.flow.approval_order import holds_approval
from callsheet.flow.nodes import Approval, FlowBlock
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.values import Json, Violation, encode
from callsheet.paths import COMPENSATE, FALLBACK, REVIEW
from callsheet.states import CREATED, PASSED, READY, RUNNING

# Of one run in one commit. The rest waits for the next, so that a huge map of rule nodes holds up no other run.
MOST_EVENTS = 6000


class Lifecycle(Decision):
    """What is the same for every kind of node, from being offered to telling its parent."""

    __slots__ = ()

    @property
    def is_full(self) -> bool:
        return len(self.run.events) > MOST_EVENTS

    def follow_through(self) -> None:
        self.actor = None
        agenda = self.agenda
        while agenda:
            action, task = agenda.popleft()
            action(self, task)
        if self.run.has_budget:
            budgets.release(self)

    def offer(self, task: Task) -> None:
        if task.state != CREATED or task.stopping:
            return
        node = task.node
        try:
            is_jumped = task.jumped is not None and routes.is_jumped(self.run, task)
            if is_jumped:
                self.skip(task)
                return
            if node.when is not None and self._is_left_out(task, node.when):
                return
        except (ExpressionError, Violation) as error:
            self.move(task, "ready")
            self.move(task, "start")
            grounds.fail_unanswerable(self, task, error, [node])
            return
        self.move_with(task, "ready", {})
        if task.phase or not task.is_work:
            self.later(begin, task)

    def _is_left_out(self, task: Task, when: Template) -> bool:
        """Skips the task if so. Only a plain false says that an approval is not needed."""
        condition = scope.evaluate(self.run, task, when)
        if isinstance(task.node, Approval):
            if grounds.calls_for_people(self.run, task, when, condition):
                return False
            if condition is not False:
                raise Violation(f"an approval's `when` must be true or false, and it gave {encode(condition).decode()}")
        elif condition:
            return False
        elif holds_approval(task.node) and (condition is None or grounds.are_lacking(self.run, task, when)):
            self.note(task, "unanswered", unanswered=True)
        self.skip(task)
        return True

    def skip(self, task: Task) -> None:
        if isinstance(task.node, Approval):
            self.move(task, "skip", output=self.keep(approval.unasked(self, task, task.node)))
        else:
            self.move(task, "skip")
        self.finished(task)

    def begin(self, task: Task) -> None:
        if task.state != READY or self.run.root.paused:
            return
        if self.is_full:
            self.note(task, "defer", wake_at=self.now + 0.001)
        elif not (type(node := task.node) is FlowBlock and node.is_validated and validation.holds_back(self.run, task)):
            self.move(task, "start")
            self.enter(task)

    def enter(self, task: Task) -> None:
        if not task.phase:
            self.guarded(task, KINDS[task.node.kind].enter)
        elif (attachment := self.run.child(task, task.phase)).state in PASSED:
            self.finished(attachment)  # it ended while the task was stopping, and was kept
        else:
            self.offer(attachment)

    def guarded(self, task: Task, action: Callable[..., None], *args: Any) -> None:
        """Runs a hook of the task's kind. An expression that cannot be evaluated fails just that task."""
        try:
            action(self, task, task.node, *args)
        except (ExpressionError, Violation) as error:
            failure.fail(self, task, failure.describe(self, task, error))

    def complete(self, task: Task, value: Json, data: bytes | None = None, /, **facts: Any) -> None:
        facts["output"] = self.run.keep(data or self.run.encode(value, "output"))
        facts["completed"] = self.run.head.seq + 1
        task.value = value
        if task.beaten:
            self.note(task, "stop", **facts, stop="cancel")
            self.later(failure.wind_down, task)
            return
        review_if = task.node.review_if
        if review_if is None or not self._wants_review(task, value):
            self.move_with(task, "succeed", facts)
            self.finished(task)
            return
        self.note(task, "review", **facts, phase=REVIEW)
        if task.stopping:
            failure.cancel(self, task)
        else:
            self.offer(self.run.child(task, REVIEW))

    def _wants_review(self, task: Task, value: Json) -> bool:
        assert task.node.review_if is not None
        try:
            wanted = scope.evaluate_on_result(self.run, task, task.node.review_if, value)
            return grounds.calls_for_people(self.run, task, task.node.review_if, wanted)
        except (ExpressionError, Violation):
            # The work is done, so failing could repeat it; and a guard that cannot answer must not let it through.
            return True

    def withdraw_approvals(self) -> None:
        asking_again.withdraw(self)

    def finished(self, task: Task) -> None:
        # First on the agenda, so that a race is won before another entrant begins.
        self.agenda.appendleft((Lifecycle._tell_parent, task))

    def _tell_parent(self, task: Task) -> None:
        parent = task.parent
        if parent is None:
            return
        if task.key == COMPENSATE:
            compensation.on_finished(self, task, parent)
            for waiter in task.ancestors():
                if waiter.undoing == parent.path:
                    (routes.continue_redo if waiter.redo and not waiter.stop else failure.wind_down)(self, waiter)
        elif parent.state != RUNNING:
            return
        elif parent.stop:
            failure.wind_down(self, parent)
        elif parent.redo or (parent.phase and task.key != parent.phase):
            return
        elif task.key == FALLBACK:
            self.complete(parent, self.run.output(task), **compensation.on_fallback_done(self.run, task, parent))
        elif task.key == REVIEW:
            value = self.run.output(task)["value"]
            parent.value = value
            self.move(parent, "succeed", output=self.keep(value))
            self.finished(parent)
        else:
            self.guarded(parent, KINDS[parent.node.kind].child_finished, task)
