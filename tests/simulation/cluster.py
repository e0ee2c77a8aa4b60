"""Workers and clients around one database, moved one random action at a time: first with faults, then without."""

import math
from collections import Counter, defaultdict
from random import Random
from types import SimpleNamespace

from callsheet.catalog.versions import Catalog
from callsheet.config import Config
from callsheet.core import inputs
from callsheet.core.commands import Outcome
from callsheet.errors import StoreError, WouldRepeat
from callsheet.operations import keeping
from callsheet.reading import inspection
from callsheet.runtime.for_steps.services import StoreServices
from callsheet.runtime.for_steps.streams import Streams
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.pipeline import Pipeline
from callsheet.store.pool import Pool
from callsheet.store.pruning import Selection
from callsheet.store.restoring import hold_if_restored
from callsheet.store.sqlite import MARK_AS_COPY
from callsheet.store.workers import WorkerStore
from callsheet.testing.stepped import SteppedProcess
from tests.simulation.audit import Audit
from tests.simulation.database import StrictStore, Writer
from tests.simulation.flows import TIMEOUT, random_flow
from tests.simulation.ledger import Ledger, Restore
from tests.simulation.people import FOLLOWING, MOST_RUNS, People
from tests.simulation.world import InlineThreads, World

MOST_CALM_TURNS = 3000
LIMITS = ({}, {}, {}, {"concurrency": 1}, {"concurrency": 2}, {"rate": 1}, {"breaker": {"min_calls": 2}})


class Process(SteppedProcess):
    def __init__(self, store, catalog, random):
        super().__init__(store, catalog)
        self.landed = []
        self.pipeline = Pipeline(self.committer, Writer(store, random), self.landed.append, lambda: None)
        self.pipeline.stride = random.choice((1, 1, 2, 16))
        self.inbox = []  # on their way, in no order
        self.echoes = []  # second copies of outcomes, which come much later
        self.jobs = []
        self.unlaunched = []  # committed just before it froze
        self.frozen = False
        self.taken_for_gone = False

    def has_mail(self):
        return bool(self.inbox or self.echoes or self.pending)


def _in_brief(request):
    """A fork or a retry carries all that its family has done, and in sets, which print in no fixed order."""
    given = request.input
    return request.run, type(given).__name__ if isinstance(given, inputs.Start | inputs.Retry) else given


class Cluster:
    def __init__(self, seed, db, trace):
        random = self.random = Random(seed)
        self.db, self.trace, self.now = db, trace, 1e9
        self.store, self.register = StrictStore(db), WorkerStore(db)
        self.flow = random_flow(random)
        resources = {f"step:{name}": random.choice(LIMITS) for name in ("safe", "unsafe", "checked")}
        self.catalog = Catalog([self.flow.definition], Config.parse({"resources": resources}), InlineThreads())
        self.services = StoreServices(Pool(lambda: db), self.catalog, Streams(), lambda: self.now)
        self.ledger = Ledger()
        self.world = World(random, self.flow.root, random.choice((0.1, 0.3, 0.6)), self.ledger, self.services)
        self.people = People(random, self.store, self.catalog, self.flow, self.ledger)
        self.fault_rate = random.choice((0.02, 0.1, 0.25))
        self.counts = Counter()
        self.results = []  # the run, its seq and the command, for each success that a commit acknowledged
        self.unburied = []  # crashed workers that nobody has noticed yet
        self.workers = [self._new_worker() for _ in range(random.randint(1, 3))]
        self.clients = [Process(self.store, self.catalog, random) for _ in range(2)]
        self.delivering = []  # the requests of the turn that is being taken
        self.committed = defaultdict(list)  # by run: the ledger's time at which each of its events was committed
        self.deleted = set()
        self.backup = None  # when it was made, and its rows
        db.on_commit = self._witness

    def storm(self):
        random = self.random
        faults = (self._crash, self._freeze, self._resend, self._meddle, self._jump)
        weights = {self._work: 60, self._attend: random.choice((3, 20, 40)), self._tick: 8, self._notice: 8}
        weights[self._thaw] = random.choice((1, 5))
        weights |= {fault: random.choice((0, 10, 20)) * self.fault_rate for fault in faults}
        weights |= {self._fork: random.choice((0, 0, 1, 3)), self._delete: random.choice((0, 0, 2))}
        weights |= {self._start: random.choice((0, 0, 0, 1)), self._back_up_or_restore: random.choice((0, 0, 0, 2))}
        for _ in range(random.choice((1, 1, 2))):
            self._send(self.people.start(self.now))
        for _ in range(random.choice((3, 6, 12))):
            for action in random.choices(list(weights), list(weights.values()), k=25):
                action()
            if self.db.query("select distinct state from runs") == [("SUCCEEDED",)] and random.random() < 0.8:
                return

    def calm(self):
        """Once faults stop, every run must end, helped only with what it says that it waits for."""
        self.fault_rate = self.world.failure_rate = 0
        while self.unburied or any(worker.frozen for worker in self.workers):
            self._thaw()
            self._notice()
        self._retire()
        for turn in range(MOST_CALM_TURNS):
            if sum(self._finish_work(process) for process in (*self.workers, *self.clients)):
                continue
            if not self._answer_waits():
                soonest = min(worker.next_wake() for worker in self.workers)
                if soonest == math.inf:
                    break
                self.now = max(self.now + turn**2 / 10, soonest)  # who waits for a key may poll for days
        stuck = self.db.query("select id, state from runs where state in ('RUNNING', 'BLOCKED')")
        assert not stuck, f"no progress after the faults stopped: {stuck}"

    def audit(self, runs=None):
        for run in runs or self.people.inputs:
            if run not in self.deleted:
                audit = Audit(self, run)
                audit.check()
                self.counts.update(audit.counts())

    def _finish_work(self, process):
        for job in list(process.jobs):
            while job in process.jobs:
                self._advance(process, job)
        return self._turn(process)

    def _answer_waits(self):
        blocked = self.db.query("select id from runs where state = 'BLOCKED' order by id")
        answers = []
        for (run,) in blocked:
            view = inspection.run_view(self.store, self.catalog, run, None, self.now)
            waits = [wait for wait in view.waiting if wait.command or wait.reason in FOLLOWING]
            assert waits, f"{run} is blocked with no stated reason: {view.status}"
            for wait in waits:
                event = wait.command and wait.command.split()[-1]
                answers.append(self.people.answer(run, wait.task, wait.reason, event, kindly=True))
                self._send(answers[-1])
        return any(answers)

    def _witness(self):
        """Notes what a commit has made so, which its process may learn late or never."""
        for request in self.delivering:
            message = self.people.message_of(request)
            if message and message.taken is None and request.refusal is None:
                self.people.note_if_taken(message)
        now = self.ledger.tick()
        for run, seq in self.db.query("select id, seq from runs"):
            self.committed[run] += [now] * (seq - len(self.committed[run]))

    # Ordinary life

    def _new_worker(self):
        worker = Process(self.store, self.catalog, self.random)
        self._enrol(worker)
        return worker

    def _enrol(self, worker):
        self.counts["workers"] += 1
        worker.register(f"w{self.counts['workers']}")
        worker.taken_for_gone = False

    def _work(self):
        process = self.random.choice([*self.workers, *(client for client in self.clients if client.has_mail())])
        if process.frozen:
            return
        for job in [job for job in process.jobs if self.random.random() < 0.7]:
            self._advance(process, job)
        self._turn(process)

    def _advance(self, worker, job):
        if not job.abandoned and self.now > job.launched + TIMEOUT:
            self.counts["timeouts"] += 1
            self._abandon(worker, job, "Timeout")
        elif outcome := self.world.advance(job):
            worker.jobs.remove(job)
            self._report(worker, job.attempt, outcome)

    def _abandon(self, worker, job, why):
        """As the runner does. The job goes on, like a thread that cannot be stopped."""
        context, error = job.attempt.context, {"type": why, "message": "simulated"}
        job.abandoned = True
        context.give_up()
        self._report(worker, job.attempt, Outcome("unknown", error=error, over=False, read_id=context.read_id))

    def _report(self, worker, attempt, outcome):
        command = attempt.command
        report = inputs.Report(command.task, command.ticket, outcome)
        worker.inbox.append(Request(command.run, report, attempt=attempt))
        if self._strikes("doubled outcomes"):
            self.random.choice([*self.workers, *self.clients]).echoes.append(Request(command.run, report))

    def _turn(self, process):
        """False if the process had nothing to do."""
        self.random.shuffle(process.inbox)
        held = self.random.randint(0, len(process.inbox)) if process.inbox and self._strikes("delays") else 0
        process.pending += process.inbox[held:]
        del process.inbox[held:]
        if process.echoes and (not self.fault_rate or self.random.random() < 0.2):
            process.pending.append(process.echoes.pop(0))
        if not (self.fault_rate and self.random.random() < 0.3):  # a lost hint leaves the owner's copy stale
            process.sweep(self.now)
        if process.pipeline.is_empty and not process.has_work(self.now):
            return False
        requests = self.delivering = [*process.pending]
        for request in requests:
            if isinstance(given := request.input, inputs.Report) and given.outcome.status == "succeeded":
                call = self.world.jobs[request.run, given.ticket].call
                call.heard = min(call.heard, self.ledger.now)
        self.db.fault = self.random.choice(("lost", "landed", "landed", "read")) if self._strikes(None) else None
        self.trace(self.now, process.runs.worker, "commits", [*map(_in_brief, requests)], self.db.fault)
        self.counts["overlaps"] += bool(requests) and not process.pipeline.is_empty
        try:
            process.pipeline.advance(process.pending, self.now)
        except StoreError as error:
            self.counts[str(error)] += 1
            for request in process.pending:
                request.needs_lock = True
        finally:
            self.db.fault, self.delivering = None, []
        for batch in process.landed:
            self._after_commit(process, batch)
        process.landed.clear()
        if process.unlaunched and self.random.random() < self.fault_rate / 2:
            self.random.choice((self._crash, self._freeze, self._freeze_in_mid_step))(process)
        else:
            self._launch(process)
        return True

    def _after_commit(self, process, batch):
        self.counts["commits"] += 1
        for request in batch.requests:
            given = request.input
            if request.run in self.deleted:
                continue
            if request.refusal is not None:
                assert not isinstance(given, inputs.Report | inputs.Tick), f"{given} was refused: {request.refusal}"
                if isinstance(request.refusal, WouldRepeat) and self.fault_rate and not given.repeat:
                    self._send(self.people.retry(request.run, request.refusal))
            elif isinstance(given, inputs.Report):
                if given.outcome.status == "succeeded":
                    self.results.append((request.run, self.store.heads([request.run])[request.run].seq, given))
            elif message := self.people.message_of(request):
                message.acknowledged = True
        for job in process.jobs:
            if job.attempt in batch.interrupted and not job.abandoned:
                self._abandon(process, job, "Cancelled")
        if batch.gates_changed and not self._strikes("lost hints"):
            for other in self.workers:
                if other is not process:
                    other.committer.dispatcher.gates.look_again()
        process.unlaunched += batch.started

    def _launch(self, worker):
        for attempt in worker.unlaunched:
            self.trace(self.now, worker.runs.worker, "launches", attempt.command.task, attempt.command.ticket)
            if worker.taken_for_gone and self.random.random() < 0.5:  # else it froze after looking at its lease
                self._report(worker, attempt, Outcome("unstarted"))
            else:
                ordered = self.committed[attempt.command.run][attempt.command.ticket - 1]
                worker.jobs.append(self.world.launch(attempt, self.now, ordered))
        worker.unlaunched = []

    def _send(self, message):
        if message is not None:
            self.random.choice([*self.workers, *self.clients]).inbox.append(message.copy())

    def _attend(self):
        self._send(self.people.attend())

    def _tick(self):
        self.now += self.random.choice((0.1, 1, 3))

    def _start(self):
        if len(self.people.inputs) < MOST_RUNS:
            self._send(self.people.start(self.now))

    def _fork(self):
        self._send(self.people.fork(self.now))

    def _delete(self):
        ended = self.db.query("select id from runs where state not in ('RUNNING', 'BLOCKED') order by id")
        if ended:
            runs = list(self.random.choice(ended))
            self.audit(runs)
            engine = SimpleNamespace(services=self.services, catalog=self.catalog, clock=lambda: self.now)
            with self.db.transaction(write=True):
                if keeping._delete(engine, runs, Selection(math.inf), self.db):
                    self.trace(self.now, "deleted", runs)
                    self.deleted.update(runs)
                    self.counts["deletes"] += 1

    def _back_up_or_restore(self):
        if self.backup is None:
            self.backup = self.ledger.tick(), self.db.rows(), set(self.deleted)
            return
        self.audit()
        (made, rows, self.deleted), self.backup = self.backup, None
        self.trace(self.now, "restored the copy of", made)
        self.counts["restores"] += 1
        for job in (job for worker in self.workers for job in worker.jobs):
            job.killed = True
        self.db.replace_rows(rows)
        self.db.query(MARK_AS_COPY)
        self.store = StrictStore(self.db)  # the past of a run is remembered by its store
        definition = self.flow.definition  # the catalog outlives the processes, and takes the flow for stored
        self.store.keep_spec(definition.hash, definition.name, definition.spec, self.now)
        self._forget_since(made)
        unfinished = self.db.query("select id from runs where state in ('RUNNING', 'BLOCKED') order by id")
        self.ledger.restores.append(Restore(made, self.ledger.tick(), [run for (run,) in unfinished]))
        hold_if_restored(self.store, self.now)
        self.unburied = []
        self.workers = [self._new_worker() for _ in self.workers]
        self.clients = [Process(self.store, self.catalog, self.random) for _ in self.clients]

    def _forget_since(self, made):
        """The audit goes on from the copy. The ledger forgets nothing."""
        people, world = self.people, self.world
        for times in self.committed.values():
            times[:] = [time for time in times if time < made]
        world.jobs = {key: job for key, job in world.jobs.items() if job.call.ordered < made}
        self.results = [result for result in self.results if result[1] <= len(self.committed[result[0]])]
        people.messages = {name: message for name, message in people.messages.items() if message.written < made}
        for message in people.messages.values():
            if message.taken is None or message.taken > made:
                message.taken, message.acknowledged = None, False

    # Faults

    def _strikes(self, name):
        struck = self.random.random() < self.fault_rate
        if struck and name:
            self.counts[name] += 1
        return struck

    def _meddle(self):
        self._send(self.people.meddle())

    def _resend(self):
        """The caller never heard back, or the network doubled its message."""
        self.counts["resends"] += 1
        self._send(self.random.choice(list(self.people.messages.values())))

    def _jump(self):
        self.now += self.random.choice((TIMEOUT + 1, TIMEOUT + 1, 101, 3 * 86400))

    def _crash(self, worker=None):
        worker = worker or self.random.choice(self.workers)
        self.counts["crashes"] += 1
        self.trace(self.now, worker.runs.worker, "crashes")
        for job in worker.jobs:
            job.killed = True
        self.unburied.append(worker.runs.worker)
        self.workers[self.workers.index(worker)] = self._new_worker()

    def _freeze(self, worker=None):
        worker = worker or self.random.choice(self.workers)
        self.trace(self.now, worker.runs.worker, "freezes")
        worker.frozen = True

    def _freeze_in_mid_step(self, worker):
        self._launch(worker)
        for job in list(worker.jobs):
            self._advance(worker, job)
        self._freeze(worker)

    def _notice(self):
        """A worker is proved dead by its lock, or only falls silent."""
        if self.unburied:
            self._retire(**{self.random.choice(("dead", "dead", "left")): [self.unburied.pop(0)]})
        for worker in self.workers:
            if worker.frozen and not worker.taken_for_gone:
                self.counts["takeovers"] += 1
                worker.taken_for_gone = True
                self.now += self.random.choice((10, TIMEOUT + 1))  # a lease or more of silence
                self._retire(left=[worker.runs.worker])

    def _retire(self, **whom):
        self.trace(self.now, "retired", whom)
        self.register.retire(**whom, lease=1e9, now=self.now)

    def _thaw(self):
        worker = self.random.choice(self.workers)
        if not worker.frozen:
            return
        self.trace(self.now, worker.runs.worker, "wakes")
        worker.frozen = False
        self._launch(worker)
        if worker.taken_for_gone:
            # It may have frozen between looking at its lease and committing.
            worker.runs.may_start = self.random.random() < 0.5
            for job in list(worker.jobs):
                self._advance(worker, job)
            self._turn(worker)
            if worker in self.workers and not worker.frozen:
                self._enrol(worker)
                self._retire()
