"""What callers see and send, and what they were told. Each message has a name, by which the log is searched."""

from dataclasses import dataclass, field
from dataclasses import replace as copy_of
from itertools import count

from msgspec.structs import replace

from callsheet.core import inputs
from callsheet.errors import Refused, WouldRepeat
from callsheet.operations import forks, retries
from callsheet.reading import approvals
from callsheet.runtime.requests import Request
from callsheet.runtime.starts import start_request
from tests.simulation.flows import EVENTS, SIGNERS
from tests.simulation.ledger import Answer, Fork, Word

RESOLVABLE = ("unknown", "human", "crashed", "partly_done")
FOLLOWING = ("key", "approval_again")  # these go on once something else has been answered
MOST_RUNS = 4


@dataclass(eq=False)
class Message:
    """A vote has its name as the comment, and anything else as the user."""

    name: str
    original: Request
    written: int
    words: list[Word] = field(default_factory=list)  # for the ledger, if the engine takes it
    taken: int | None = None
    acknowledged: bool = False

    def copy(self):
        """As a caller sends it, the first time or again."""
        return replace(self.original, head=self.original.head and replace(self.original.head))


class People:
    def __init__(self, random, store, catalog, flow, ledger):
        self.random = random
        self.store, self.db, self.catalog = store, store.db, catalog
        self.flow = flow
        self.ledger = ledger
        self.messages = {}  # by name
        self.inputs = {}  # by run
        self._numbers = count()
        # Each seed draws its own people, so that some edit everything and some send everything back.
        self.habits = {habit: random.choice((0.05, 0.2, 0.6)) for habit in ("edit", "route", "reject")}

    def message_of(self, request):
        """None for what no person sent."""
        given = request.input
        return self.messages.get(given.comment if isinstance(given, inputs.Vote) else getattr(given, "user", None))

    def note_if_taken(self, message):
        """The caller may never hear of it, so it is the receipt that says."""
        request = message.original
        if self.store.heads([request.run]) if request.head else self.store.has_receipt(request.run, request.id):
            message.taken = self.ledger.tick()
            self.ledger.words += [self._as_recorded(copy_of(word, at=message.taken)) for word in message.words]

    def _as_recorded(self, word):
        if isinstance(word, Answer) and word.is_bare:
            sql = "select max(round) from audit where run = ? and task = ? and actor = ?"
            ((round,),) = self.db.query(sql, word.run, word.task, word.user)
            if round != word.round:
                word.carried_from, word.round = word.round, round
        return word

    def start(self, now):
        run, user = f"r{len(self.inputs)}", self._name()
        priority = self.random.choice((0, 0, 1))
        return self._begin(
            start_request(self.flow.definition, _input(run), run, priority, None, user, now), _input(run)
        )

    def meddle(self):
        """Anything at all, whether or not it makes sense now."""
        run, user = self.random.choice(list(self.inputs)), self._name()
        signal = inputs.Signal(self.random.choice(EVENTS), user, user)
        choices = (inputs.Cancel(user), inputs.Pause(user), inputs.Resume(user), inputs.Resume(user), signal, signal)
        given = self.random.choice(choices)
        lets_go_on = isinstance(given, inputs.Resume | inputs.Cancel)  # a cancel runs compensations
        return self._send(user, run, given, self._word(run, "", "go on") if lets_go_on else None)

    def attend(self):
        """Answers something that is waiting, or retries a run that has stopped."""
        waits = self.db.query(
            "select run, path, reason, facts ->> 'detail' from tasks where reason <> 'timer' union all "
            "select run, '', 'paused', null from tasks where path = '' and facts ->> 'restored' union all "
            "select id, '', 'ended', null from runs where state in ('FAILED', 'CANCELLED') order by 1, 2, 3"
        )
        return self.answer(*self.random.choice(waits), kindly=False) if waits else None

    def answer(self, run, task, reason, event, *, kindly):
        user = self._name()
        if reason in FOLLOWING:
            return None
        if reason == "approval" and not kindly and self.random.random() < 0.03:
            forged = {"approved": True, "by": [user], "comment": None, "value": None}
            return self._send(user, run, inputs.Resolve(task, "output", forged, user))
        if reason == "approval":
            return self._vote(user, run, task, kindly)
        if reason == "event":
            return self._send(user, run, inputs.Signal(event, user, user))
        if reason == "paused":
            return self._send(user, run, inputs.Resume(user), self._word(run, "", "go on"))
        if reason == "ended":
            return self.retry(run)
        assert reason in RESOLVABLE, f"'{task}' of {run} waits for '{reason}', which nobody can answer"
        action = self.random.choice(("retry", "retry", "skip", "fail", "output"))
        return self._send(user, run, inputs.Resolve(task, action, user, user), self._word(run, task, action, reason))

    def fork(self, now):
        random, run, user = self.random, f"r{len(self.inputs)}", self._name()
        reached = self.db.query("select run, path from tasks where path <> '' and state <> 'CREATED' order by 1, 2")
        if not reached or len(self.inputs) >= MOST_RUNS:
            return None
        (parent, task), is_edited, replaces = random.choice(reached), random.random() < 0.3, random.random() < 0.5
        flow = None if random.random() < 0.1 else self.flow.definition  # the same version, but compiled already

        fork = forks.Fork(parent, task, flow, is_edited, _input(run), run, user, replace=replaces)
        try:
            try:
                _, request = forks.prepare(self.store, self.catalog, fork, now)
            except WouldRepeat as refusal:
                fork = copy_of(fork, repeat=self._some_of(refusal))
                _, request = forks.prepare(self.store, self.catalog, fork, now)
        except Refused:
            return None
        new_input = _input(run) if is_edited else None
        words = [Fork(run, task, "fork", self.ledger.tick(), parent=parent, new_input=new_input)]
        words += [self._word(run, named, "repeat") for named in fork.repeat]
        words += [self._word(parent, "", "go on")] * replaces
        return self._begin(request, new_input or self.inputs[parent], words)

    def retry(self, run, refusal=None):
        user, named = self._name(), self._some_of(refusal) if refusal else []
        if not self.store.heads([run]):
            return None
        request = replace(retries.prepare(self.store, self.catalog, run, named, user), id=user)
        words = [self._word(run, "", "go on"), *(self._word(run, task, "repeat") for task in named)]
        return self._keep(user, request, words)

    def _some_of(self, refusal):
        """Told which writes would be repeated, people name them all, or too few."""
        share = self.random.choice((0.5, 1, 1))
        return [task for task in refusal.tasks if self.random.random() < share]

    def _vote(self, name, run, task, kindly):
        random = self.random
        asked = approvals.open_approval(self.store, self.catalog, run, task)
        user = random.choice([*(asked.approvers or [name]), *asked.delegates, *asked.delegates])
        view = approvals.open_approval(self.store, self.catalog, run, task, user)
        action, to, edit = "approve", None, None
        if not kindly:
            routes = self.flow.routes.get(task.rpartition(".")[2])
            action = random.choices(("approve", "reject", "delegate"), (1, self.habits["reject"], 0.15))[0]
            to = random.choice(SIGNERS) if action == "delegate" else None
            if routes and random.random() < self.habits["route"] + 0.3:
                action, to = random.choice(routes)
            if action == "approve" and random.random() < self.habits["edit"] and not task.endswith("/review"):
                is_tools = task.endswith(".approval")
                edit = view.show | ({"args": [name]} if is_tools else {"amount": random.choice((20, 200))})
        says = {"round": view.round, "seen": view.seen}
        if not kindly:  # some callers leave out what they saw
            says = random.choice((says, says, {"seen": view.seen}, {"round": view.round}, {}))
        vote = inputs.Vote(task, user, action, name, edit is not None, edit, to=to, **says)
        saw = {"round": view.round, "level": view.level, "shown": view.show, "advises": view.advises is not None}
        answer = Answer(run, task, action, self.ledger.tick(), user=user, edit=edit, is_bare=not says, **saw)
        return self._send(name, run, vote, answer)

    def _name(self):
        return f"u{next(self._numbers)}"

    def _word(self, run, task, action, reason=None):
        return Word(run, task, action, self.ledger.tick(), reason)

    def _begin(self, request, input, words=()):
        self.inputs[request.run] = input
        request.head = replace(request.head, trace_id=f"{len(self.inputs):032x}", span_id=f"{len(self.inputs):016x}")
        return self._keep(request.input.user, request, list(words))

    def _send(self, name, run, given, word=None):
        return self._keep(name, Request(run, given, id=name), [word] if word else [])

    def _keep(self, name, request, words):
        message = self.messages[name] = Message(name, request, self.ledger.tick(), words)
        return message


def _input(run):
    return {"order": f"in-{run}"}
