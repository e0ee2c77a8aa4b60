"""One node's place in one run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from callsheet.flow.nodes import Loop, Node, Work
from callsheet.flow.values import Json, JsonObject
from callsheet.paths import ATTACHMENTS, COMPENSATE, Key
from callsheet.states import CANCELLED, CREATED, FAILED, SKIPPED

UNREAD: Final[Any] = object()


class Task:
    """The slots link the tree in memory. The instance dict holds the task's facts: just what is stored.

    Facts change only by events. Those that name data (`output`, `error`, `shown`...) are payload references.
    """

    __slots__ = (
        "__dict__",
        "children",
        "is_work",
        "key",
        "known",
        "memo",
        "node",
        "open",
        "parent",
        "path",
        "state",
        "value",
    )

    round: int = 1
    started: float | None = None
    ended: float | None = None
    past_rounds: JsonObject | None = None  # by number: its start, if it had just one, and the seq that opened the next
    reason: str | None = None  # why it is BLOCKED
    detail: str | None = None  # the event, step or resource that `reason` is about
    wake_at: float | None = None
    rewound: JsonObject | None = None  # see misdated.py: each timer's new time, when it was set, and its first time
    output: str | None = None
    completed: int | None = None  # the seq at which its work was done, which may be before a review
    previous: str | None = None
    feedback: str | None = None
    usage: JsonObject | None = None
    billed: Sequence[int] = ()  # the last tickets whose usage was counted

    # Failure
    error: str | None = None
    fatal: bool = False  # a rejection or an expiry, which no policy absorbs
    stop: str | None = None  # "fail" or "cancel": how it ends once its children have
    phase: str | None = None  # the attachment that now runs in its place
    fell_back: bool = False  # its work is the fallback's, even once a review has become its phase
    undone_apart: bool = False  # work inside that fallback has a compensation of its own
    beaten: bool = False  # its race was won while an attempt that could not be interrupted was running
    hides: str | None = None  # a race's losing write, of which its result says nothing
    undoing: str | None = None  # the task whose compensation it waits for
    undone: bool = False
    worked_in: int | None = None  # the earlier round whose result it has kept for its review
    undos: int = 0  # in earlier rounds
    cached_by: str | None = None  # the run whose result it reused
    dropped_memory: str | None = None  # the entry whose change made its own writes to memory stale
    handed_over: int | None = None  # the run's round in which a fork replaced it, and so this is not undone
    supplied: bool = False  # a person gave its output
    unanswered: bool = False  # a condition that gave null left out an approval in it
    borrowed: bool = False  # another run did the work, so this one never undoes it
    borrowed_inputs: str | None = None  # the digest of those with which it did

    # Attempts
    attempts: int = 0
    failures: int = 0
    crashes: int = 0
    ticket: int | None = None
    worker: str | None = None
    safe: bool = False
    deadline: float = 0.0
    inputs: str | None = None  # a digest: the inputs themselves can be worked out again
    settled: str | None = None  # those inputs with what their types made up, which cannot
    epoch: int = 0  # moves the request id on
    violation: bool = False
    in_doubt: bool = False  # it is a write, and an attempt may have had its effect
    was_in_doubt: bool = False
    over: bool = True
    kept: str | None = None  # an output that broke its contract
    probe: int | None = None  # the ticket of the check in flight
    probed_at: float = 0.0
    failed_probes: int = 0
    silent: Sequence[int] = ()  # the tickets of idempotent attempts that were lost, and may yet give a result
    late_output: str | None = None  # such a result, while a later attempt is awaited

    # Writes
    read_id: bool = False  # the step read its request id, which makes it a write
    interrupted: bool = False  # its attempt is to be stopped, and it ends when that has said what it did
    cut_off: int | None = None  # the ticket of an interrupted attempt that has yet to say whether it did
    stood: bool = False  # an earlier round had its effect, which was not undone
    done_before: int | None = None  # the seq by which an earlier round had its effect, undone or not
    named: bool = False  # it may be done again: it was undone, or a person said so
    unbarred: bool = False  # a person has let it write, whatever bars it
    done_otherwise: bool = False  # its key's job may have been done, but not under that key's request id
    overrules_key: bool = False  # a person has said to run it all the same
    request_id: str | None = None  # the parent's, which a fork keeps for an attempt that was cut off
    awaits: Sequence[str] = ()  # the approvals that are asked again for it

    # Budgets
    spent: Sequence[float] = (0, 0.0)  # tokens and cost, with what is reserved, on a task that has a budget
    raised: JsonObject | None = None  # the limits that a person has set in place of the node's
    uncosted: str | None = None  # a step that used tokens under this cost budget, and gave no cost
    waived: Sequence[str] = ()  # such steps, once a person has accepted them
    reserved: JsonObject | None = None  # tokens and cost, by the ticket of each attempt that has not settled
    rates: Sequence[float] = (0.0, 0.0)  # the prices at which the last was reserved
    demand: Sequence[Any] = ()  # of a call that a budget holds
    appetites: JsonObject | None = None  # on the root: the most that one call of each step has used

    # Maps and loops
    cursor: int = 0
    ongoing: int = 0  # a map's open items, which need not be in memory
    excused: int = 0
    size: int | None = None  # a map's number of items, if they are stored in pages
    pages: str | None = None  # how the references of those begin
    used: JsonObject | None = None  # by all that is in such a map's items, if it was one in its first round
    gathered: int = 0  # no more than the bytes of its items' outputs
    reentered: bool = False  # children from an earlier round may be stored

    # A decider's rounds
    decision: JsonObject | None = None  # what was made of its output, for people to read

    # Waits and approvals
    signal: tuple[str, str] | None = None
    shown: str | None = None
    shown_before: bool = False  # an earlier round showed something else, or was answered
    approvers: list[str] | None = None
    decided_by: str | None = None
    sent_back: Sequence[Any] | None = None  # the last round that was sent back, and by whom
    edited: bool = False
    withheld: Sequence[Sequence[str]] | None = None  # each approval in it that was not granted, and how
    added_signers: JsonObject | None = None  # by level, in earlier rounds and in the run that it was forked from
    asked_again: int | None = None  # while it is, the seq at which it was last given
    ballot: JsonObject | None = None
    jumped: Sequence[Any] | None = None  # the key and round of the approval that jumped past it
    redo: Sequence[str] | None = None  # a send-back's target and feedback, while the block undoes what will run again

    # The root
    input: str | None = None
    started_by: Sequence[str] = ()  # with those who started the runs that it was forked from
    forked_from: str | None = None
    passed_doubt: str | None = None  # on any task: a write at or below it that the run went on without, in doubt
    bars: Sequence[Sequence[Any]] = ()  # see writes.Bar
    has_bars: bool = False  # on the root: whether any task does
    repeating: JsonObject | None = None  # the writes of its family that it may do too, each with the seq since
    signers_added: Sequence[JsonObject] = ()  # in it or its family. See added_signers.py
    paused: bool = False
    vouched_at: float = 0.0  # when a person last let it go on after a restore
    called_off: bool = False  # it was cancelled when it had already begun to fail
    restored: bool = False  # it is paused because the database is a copy, which may lack what has happened since
    unconsumed: int = 0  # signals

    def __init__(self, parent: Task | None, key: Key, path: str, node: Node, known: bool) -> None:
        self.parent = parent
        self.key = key
        self.path = path
        self.node = node
        self.is_work = isinstance(node, Work)
        self.state: str = CREATED
        self.known = known  # every stored child is in `children`
        self.children: dict[Key, Task] = {}
        self.open: dict[Key, Task] = {}
        self.value: Json = UNREAD
        self.memo: Any = None  # what the node's kind has worked out, and can again

    @property
    def stopping(self) -> bool:
        """Whether nothing new may start here. Compensations run just when all else has stopped."""
        return self.parent is not None and self.parent.stop is not None and self.key != COMPENSATE

    @property
    def is_undone(self) -> bool:
        """A container's compensation undoes the work that is in its result, and that has none of its own."""
        if self.undone or (parent := self.parent) is None:
            return self.undone
        if self.key != COMPENSATE:
            was_left = self.state in (FAILED, CANCELLED) or (self.state == SKIPPED and self.error is not None)
            was_replaced = parent.fell_back and self.key not in ATTACHMENTS
            was_replaced |= isinstance(parent.node, Loop) and isinstance(self.key, int) and self.key + 1 < parent.cursor
            if was_left or was_replaced or self.has_own_undoing:
                return False
        return parent.is_undone

    @property
    def has_own_undoing(self) -> bool:
        if self.node.compensate is None or self.completed is None:
            return False
        # If the work was a fallback's, so is the undoing.
        return not (self.fell_back and (self.undone_apart or (self.node.fallback and self.node.fallback.compensate)))

    @property
    def round_of_work(self) -> int:
        return self.worked_in or self.round

    def ancestors(self) -> list[Task]:
        """Nearest first."""
        return [self.parent, *self.parent.ancestors()] if self.parent else []
