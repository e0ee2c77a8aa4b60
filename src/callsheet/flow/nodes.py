"""A checked spec, compiled into the objects that the core walks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from callsheet.flow.contract import Contract
from callsheet.flow.cycles import reachable
from callsheet.flow.template import Template
from callsheet.flow.values import JsonObject

DEFAULT_TIMEOUT = 600.0
MAX_SIGNERS = 1000


@dataclass(frozen=True, slots=True)
class StepSpec:
    """What a flow version remembers of a step."""

    name: str
    params: JsonObject
    returns: JsonObject
    idempotent: bool = False
    timeout: float = DEFAULT_TIMEOUT
    has_check: bool = False
    has_key: bool = False
    resumable: JsonObject | None = None  # how its turns are run; see flow/resumable.py
    writes: bool | None = None  # as declared
    formerly: Sequence[str] = ()

    @property
    def is_write(self) -> bool | None:
        """None if only running it can tell: it is one if it reads its request id."""
        if self.writes is not None:
            return self.writes
        return True if self.has_key or self.has_check or not self.idempotent else None


@dataclass(frozen=True, slots=True)
class Retry:
    max: int = 3
    delay: float = 0.5
    max_delay: float = 60.0


@dataclass(kw_only=True, eq=False)
class Node:
    kind: ClassVar[str]

    label: str | None = None
    when: Template | None = None
    on_failure: Literal["fail", "skip", "human"] = "fail"
    fallback: Node | None = None
    review_if: Template | None = None
    review: Approval | None = None  # what is asked about the result when `review_if` holds
    compensate: Call | None = None
    memory: Template | None = None  # gives each declared name the parts of its namespace
    budget: JsonObject | None = None  # `tokens` and `cost`, for this node and all below it
    output_schema: JsonObject = field(default_factory=dict)  # as the checker inferred it, where a person may supply it


@dataclass(kw_only=True, eq=False)
class Work(Node):
    """A node that an executor runs. Defaults are already filled in.

    `writes` says whether it has an effect outside, and is None if only running it can tell.
    """

    args: Template
    returns: Contract
    idempotent: bool
    writes: bool | None
    timeout: float
    retry: Retry
    resource: str
    queue: str | None = None
    cache: JsonObject | None = None  # `seconds`, and the node's fixed `settings`, which the result depends on
    decides: bool = False  # a `decide` step, which is told why its last plan was refused


@dataclass(kw_only=True, eq=False)
class Call(Work):
    kind = "call"

    step: StepSpec
    keeps_unset: bool = False  # its arguments may hold a model with unset fields


@dataclass(kw_only=True, eq=False)
class Agent(Work):
    """`args` gives `{"instructions": text, "inputs": {the node's with}}`.

    As a round of a team, it also gives `history`, and `brief` has the `role`, the `members` and the team's `returns`.
    """

    kind = "agent"

    model: str = "default"
    max_output_tokens: int | None = None
    brief: JsonObject = field(default_factory=dict)


@dataclass(kw_only=True, eq=False)
class Http(Work):
    """`args` gives `{"method", "path", "query", "json"}`, the last two only when written.

    Values interpolated into `path` are percent-encoded, so that data cannot change which endpoint is called.
    """

    kind = "http"


@dataclass(kw_only=True, eq=False)
class Set(Node):
    kind = "set"

    value: Template


@dataclass(kw_only=True, eq=False)
class Block(Node):
    """`needs` maps each child to the siblings that it, or anything inside it, reads or runs after."""

    kind = "block"

    nodes: dict[str, Node]
    needs: dict[str, tuple[str, ...]]
    output: Template
    dependants: dict[str, list[str]] = field(init=False)

    def __post_init__(self) -> None:
        self.dependants = {name: [] for name in self.nodes}
        for name, needs in self.needs.items():
            for need in needs:
                self.dependants[need].append(name)

    def between(self, first: str, last: str) -> list[str]:
        """The nodes that run after `first` and before `last`."""
        before = reachable(self.needs, last)
        return [name for name in reachable(self.dependants, first) if name in before]


@dataclass(kw_only=True, eq=False)
class FlowBlock(Block):
    """A whole flow: a block with a scope of its own. `args` is the caller's `with`, and None at the root."""

    kind = "flow"

    name: str
    input: Contract
    shared: Template
    args: Template | None = None
    is_validated: bool = False  # a sub-flow whose input must pass its Python types, in a worker that has them
    has_budget: bool = False  # anywhere in the run's tree; set only at the root
    keeps_unset: bool = False  # one of its steps does, or its own result; likewise


@dataclass(kw_only=True, eq=False)
class Map(Node):
    kind = "map"

    items: Template
    do: Node
    alias: str = "item"
    concurrency: int = 32
    min_success: float | None = None


@dataclass(frozen=True, slots=True)
class Case:
    when: Template | None
    do: Node


@dataclass(kw_only=True, eq=False)
class Branch(Node):
    kind = "branch"

    cases: tuple[Case, ...]


@dataclass(kw_only=True, eq=False)
class Loop(Node):
    kind = "loop"

    do: Node
    max: int
    until: Template | None = None
    start: Template | None = None
    on_max: Literal["fail", "continue"] = "fail"


@dataclass(kw_only=True, eq=False)
class Race(Node):
    kind = "race"

    entrants: tuple[Node, ...]


@dataclass(kw_only=True, eq=False)
class Sleep(Node):
    """`duration` gives seconds, or text such as `10m`."""

    kind = "sleep"

    duration: Template


@dataclass(kw_only=True, eq=False)
class Wait(Node):
    """`event` gives the event's name."""

    kind = "wait"

    event: Template
    returns: Contract
    timeout: float | None = None


@dataclass(frozen=True, slots=True)
class Level:
    """`approvers` gives a list of people and groups; without it anyone may sign."""

    approvers: Template | None = None
    need: Literal["any", "all"] | int = "any"
    when: Template | None = None
    on_edit: Literal["ask", "keep"] = "ask"  # after an edit that `when` cannot follow


@dataclass(frozen=True, slots=True)
class Escalation:
    after: float
    to: Template


@dataclass(kw_only=True, eq=False)
class Approval(Node):
    """It has either `levels`, or `approvers` and `need`. An edited value must meet `editable`.

    `editable_fields` is those that an edit may change, or None for the whole value.
    """

    kind = "approval"

    show: Template
    editable: Contract
    editable_fields: tuple[str, ...] | None = None
    editable_within: str | None = None  # the part of what is shown that has those fields, if not the whole
    approvers: Template | None = None
    need: Literal["any", "all"] | int = "any"
    levels: tuple[Level, ...] = ()
    allow_starter: bool = True
    on_reject: Literal["fail", "continue"] = "fail"
    timeout: float | None = None
    remind: float | None = None
    escalate: Escalation | None = None
    send_back_to: tuple[str, ...] = ()
    jump_to: tuple[str, ...] = ()
    notify: tuple[str, ...] = ()

    @property
    def ladder(self) -> tuple[Level, ...]:
        return self.levels or (Level(self.approvers, self.need),)
