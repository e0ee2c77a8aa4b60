"""What callers send, and what they were told. Each message has a user of its own, by which the log is searched."""

from dataclasses import dataclass

from msgspec.structs import replace

from callsheet.core import inputs
from callsheet.engine.requests import Request
from callsheet.engine.starts import start_request
from tests.simulation.flows import EVENTS

RESOLVABLE = ("unknown", "human", "crashed")


@dataclass(eq=False)
class Message:
    original: Request
    acknowledged: bool = False

    def copy(self):
        """As a caller sends it, the first time or again."""
        return replace(self.original, head=self.original.head and replace(self.original.head))


class People:
    def __init__(self, random, db, flow, routes):
        self.random = random
        self.db = db
        self.flow = flow
        self.routes = routes
        self.messages = {}  # by user
        self.runs = []

    def start(self, now):
        run, user = f"r{len(self.runs)}", self._user()
        self.runs.append(run)
        request = start_request(self.flow, f"in-{run}", run, self.random.choice((0, 0, 1)), None, user, now)
        request.head = replace(request.head, trace_id=f"{len(self.runs):032x}", span_id=f"{len(self.runs):016x}")
        return self._keep(request)

    def meddle(self):
        """Anything at all, whether or not it makes sense now."""
        run, user = self.random.choice(self.runs), self._user()
        signal = inputs.Signal(self.random.choice(EVENTS), user, user)
        choices = (inputs.Cancel(user), inputs.Pause(user), inputs.Resume(user), inputs.Resume(user), signal, signal)
        return self._send(run, self.random.choice(choices))

    def attend(self):
        """Answers something that is waiting, or retries a run that has stopped."""
        waits = self.db.query(
            "select run, path, reason, facts ->> 'detail', coalesce(facts ->> 'round', 1) from tasks "
            "where reason <> 'timer' union all "
            "select id, '', 'ended', null, 1 from runs where state in ('FAILED', 'CANCELLED') order by 1, 2"
        )
        return self.answer(*self.random.choice(waits), kindly=False) if waits else None

    def answer(self, run, task, reason, event, round, *, kindly):
        user = self._user()
        if reason == "approval":
            action, to = "approve" if kindly or self.random.random() < 0.85 else "reject", None
            routes = self.routes.get(task.rpartition(".")[2])
            if routes and not kindly and self.random.random() < 0.7:
                action, to = self.random.choice(routes)
            given = inputs.Vote(task, user, action, round=round, to=to)
        elif reason == "event":
            given = inputs.Signal(event, user, user)
        elif reason == "paused":
            given = inputs.Resume(user)
        elif reason == "ended":
            given = inputs.Retry(user)
        else:
            assert reason in RESOLVABLE, f"'{task}' of {run} waits for '{reason}', which nobody can answer"
            given = inputs.Resolve(task, self.random.choice(("retry", "retry", "skip", "fail", "output")), user, user)
        return self._send(run, given)

    def _user(self):
        return f"u{len(self.messages)}"

    def _send(self, run, given):
        return self._keep(Request(run, given, id=given.user))

    def _keep(self, request):
        message = self.messages[request.input.user] = Message(request)
        return message
