"""A run's tree as its log tells it, and the values that the flow's shape says each task must have.

Nothing here comes from the core: the log is read as plain rows.
"""

from dataclasses import dataclass, field

from tests.simulation.shapes import TEAMS, WORK, Site, subject
from tests.simulation.world import ASKED

OPEN = ("READY", "RUNNING", "BLOCKED")
PASSED = ("SUCCEEDED", "SKIPPED")


@dataclass(eq=False)
class Place(Site):
    state: str = "CREATED"
    value: object = None
    phase: str | None = None
    fell_back: bool = False
    excused: bool = False
    has_jumped: bool = False  # an approval, in its current round
    stopped: bool = False
    is_asked_again: bool = False  # an approval, which keeps its value meanwhile
    inherited: bool = False
    borrowed: bool = False  # the work is a parent's or a key's holder's, and so is the undoing
    handed_over: bool = False  # to a fork that replaced the run, until the run is retried
    done: int = 0  # the seq at which its own work was done, while that work stands
    tickets: list = field(default_factory=list)  # of its last attempt, and of the checks since
    outlived: list = field(default_factory=list)  # of this round's lost idempotent attempts, on the same inputs
    inputs: object = None  # of its last attempt
    doubt: object = None  # a job that may have had an effect which nothing has accounted for
    effect: object = None  # a job whose effect stands
    # The request id must change when `identity` does, and may change only when `licence` does.
    identity: int = 0
    licence: int = 0

    def subtree(self):
        yield self
        for child in self.children.values():
            yield from child.subtree()

    def result(self):
        assert self.state in PASSED or self.is_asked_again, f"'{self.path}' was read while it was {self.state}"
        return self.value

    def arguments(self, run_input):
        if self.shape.kind == "turn":
            return self.parent.arguments(run_input)
        if self.shape.reads == ["asked"]:
            return self.parent.child("approval").result()["value"]["args"] if self.key == "call" else ASKED
        return [_part(self._read(subject(read), run_input), read) for read in self.shape.reads]

    def _read(self, name, run_input):
        if name == "result":
            return self.parent.value
        parent, kind = self.parent, self.parent.shape.kind
        if isinstance(self.key, int):
            if (kind, name) == ("map", "item"):
                return f"i{self.key}"
            if (kind, name) == ("loop", "previous"):
                return parent.child(self.key - 1).result() if self.key else None
        elif self.key[0] != "/":
            if name in parent.shape.children:
                return parent.child(name).result()
            if (kind, name) == ("flow", "input"):
                return {"args": parent.arguments(run_input)} if parent.parent else run_input
        return parent._read(name, run_input)

    def is_wanted(self):
        """Whether its `when` holds."""
        if self.shape.only_if:
            name, wanted = self.shape.only_if
            return self.named(name).result()["approved"] == wanted
        return not self.shape.skipped

    def joined(self):
        """What a container must give, from what its children gave."""
        shape = self.shape
        if shape.kind in ("block", "flow"):
            results = {name: self.child(name).result() for name in shape.children if name[0] != "/"}
            return [_part(results[subject(read)], read) for read in shape.gives]
        if shape.kind == "gate":
            return self.child("call").result()
        if shape.kind in TEAMS:
            turns = [key for key, child in self.children.items() if isinstance(key, int) and child.state in PASSED]
            last = self.child(max(turns)).result()  # a person may have given a bare answer in the model's place
            return last["answer" if shape.kind == "tools" else "done"] if isinstance(last, dict) else last
        if shape.kind == "branch":
            return self.child(shape.size).result() if shape.size in shape.children else None
        if shape.kind == "race":
            winners = [c for c in self.children.values() if isinstance(c.key, int) and c.state == "SUCCEEDED"]
            assert winners, f"race '{self.path}' has no winner"
            return min(winners, key=lambda winner: winner.done).value
        results = [self.child(index).result() for index in range(shape.size)]
        excused = sum(self.child(index).excused for index in range(shape.size))
        assert shape.size - excused >= shape.min_success * shape.size, f"too few items of '{self.path}' succeeded"
        return results if shape.kind == "map" else results[-1]

    def owes_undoing(self):
        children = self.shape.children
        if not self.done or "/compensate" not in children or self.child("/compensate").state != "CREATED":
            return False
        is_the_fallbacks = self.fell_back and self.child("/fallback")._undoes_itself()
        return not (self.borrowed or self.handed_over or is_the_fallbacks or self._holds_only_borrowed_work())

    def _undoes_itself(self):
        """For a fallback."""
        return any((place.done or place is self) and "/compensate" in place.shape.children for place in self.subtree())

    def _holds_only_borrowed_work(self):
        done = [place for place in self.subtree() if place.done and place.shape.kind in WORK and not place.fell_back]
        own = (place for place in done if not place.borrowed and place.key != "/compensate" and not place._is_undone())
        has_written = any(place.shape.is_write and place.shape.kind != "reader" for place in own)
        return any(place.borrowed for place in done) and not has_written

    def _is_undone(self):
        undoings = (above.children.get("/compensate") for above in self.line())
        return any(undo and undo.state == "SUCCEEDED" for undo in undoings)


def _part(value, read):
    return value["value"] if "." in read else value
