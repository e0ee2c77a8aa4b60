"""The outside world: what each attempt really did, whatever the engine was told. It knows nothing of the core."""

import json
from dataclasses import dataclass

from callsheet.core.commands import Outcome

# What an attempt reports, and whether it had its effect.
FAILURES = [
    *[("transient", False), ("permanent", False), ("permanent", False), ("error", False), ("error", True)],
    *[("unknown", False), ("unknown", True), ("invalid", True)],
]


@dataclass(eq=False)
class Job:
    """An attempt or a check. It moves in stages, so that anything can happen between its effect and its report."""

    attempt: object
    kind: str
    args: list
    launched: float
    began: bool = False  # the step's own code was entered
    effect: bool = False
    outcome: Outcome | None = None
    timed_out: bool = False
    killed: bool = False
    overlapped: bool = False  # its task was started again while it was still running

    @property
    def command(self):
        return self.attempt.command

    @property
    def value(self):
        return f"{self.command.task}@{self.command.ticket}"


class World:
    def __init__(self, random, shapes, failure_rate):
        self.random = random
        self.shapes = shapes
        self.failure_rate = failure_rate
        self.jobs = {}  # by run and ticket
        self.receipts = {}  # by request id: what a check finds

    def launch(self, attempt, now):
        command = attempt.command
        given = json.loads(command.inputs)
        given = given.get("inputs") or given.get("json") or given
        key = command.run, command.ticket
        assert key not in self.jobs, f"attempt {command.ticket} of {command.run} was launched twice"
        for job in () if command.check_only else self.jobs.values():
            if job.outcome is None and not job.killed and (job.command.run, job.command.task) == (key[0], command.task):
                job.overlapped = True
        self.jobs[key] = Job(attempt, self.shapes[given["tag"]].kind, given["args"], now)
        return self.jobs[key]

    def advance(self, job):
        """Gives the outcome once the job is ready to report."""
        if job.outcome is not None:
            return job.outcome
        if job.began:
            self._act(job)
        elif job.kind == "checked":
            self._check(job)
        else:
            job.began = True
        return None

    def _check(self, job):
        if self.random.random() < self.failure_rate / 2:
            job.outcome = _failure("transient")
        elif job.command.request_id in self.receipts:
            job.outcome = _success(self.receipts[job.command.request_id])
        elif job.command.check_only:
            job.outcome = Outcome("absent")
        else:
            job.began = True

    def _act(self, job):
        if self.random.random() < self.failure_rate:
            status, job.effect = self.random.choice(FAILURES)
            job.outcome = _failure(status)
        else:
            job.effect, job.outcome = True, _success(job.value)
        if job.effect:
            self.receipts[job.command.request_id] = job.value


def _success(value):
    return Outcome("succeeded", json.dumps(value).encode())


def _failure(status):
    return Outcome(status, error={"type": status.title(), "message": "simulated"})
