"""Reads a run's log beside what the world saw and what callers were told, and asserts the guarantees."""

import json
import math
from collections import defaultdict

from callsheet.core import inputs
from callsheet.reading import approvals, inspection
from tests.simulation.history import OPEN, PASSED, Place
from tests.simulation.shapes import APPROVALS, CONTAINERS, KEYED, TEAMS, UNSAFE, WORK

JOINS = (*CONTAINERS, *TEAMS, "gate")


class Audit:
    def __init__(self, cluster, run):
        self.cluster, self.run, self.input = cluster, run, cluster.people.inputs[run]
        self.root = Place("", cluster.flow.root)
        self.events = cluster.store.events(run)
        self.payloads = dict(cluster.db.query("select hash, body from payloads where run = ?", run))
        self.jobs = {ticket: job for (id, ticket), job in cluster.world.jobs.items() if id == run}
        self.messages = {user: sent for user, sent in cluster.people.messages.items() if sent.original.run == run}
        records = approvals.audit(cluster.store, {"run": run}, 0, math.inf, None, 10**6)
        self.votes = {record.seq: record.comment for record in records if record.actor}
        self.vote = None  # the last
        self.signalled = {}  # the wait that took each signal
        self.request_ids = {}
        self.undoer = None
        self.redone = None  # the block that last ended a send-back, and when
        self.paused = False

    def check(self):
        self._check_messages()
        if not self.events:
            return
        acknowledged = defaultdict(list)
        for run, seq, report in self.cluster.results:
            if run == self.run:
                acknowledged[seq].append(report)
        for seq, event in enumerate(self.events, 1):
            assert event.seq == seq, f"the log of {self.run} has no event {seq}"
            try:
                self._follow(event, self.root.at(event.task))
            except AssertionError as error:
                raise AssertionError(f"{error} (run {self.run}, event {seq}: {event.type} '{event.task}')") from None
            for report in acknowledged.pop(seq, ()):
                place = self.root.at(report.task)
                waiting = place.state == "RUNNING" and not (place.phase or place.done)
                assert not waiting or place.tickets[-1:] != [report.ticket], (
                    f"the acknowledged result of '{report.task}' was lost"
                )
        assert not acknowledged, f"acknowledged events of {self.run} were lost"
        assert not self.jobs, f"attempts {list(self.jobs)} of {self.run} ran without being committed"
        self._check_snapshot()

    def counts(self):
        yield from (f"event: {event.type}" for event in self.events)
        succeeded = (event for event in self.events if event.type == "succeed")
        yield from (f"kind: {self.root.at(event.task).shape.kind}" for event in succeeded)
        yield from (f"reason: {event.facts['reason']}" for event in self.events if event.facts.get("reason"))
        yield from [f"runs: {self.root.state}"] * bool(self.events)

    def _check_messages(self):
        seqs = defaultdict(list)
        for event in self.events:
            seqs[self.votes.get(event.seq, event.actor)].append(event.seq)
        for user, message in self.messages.items():
            given, applied = message.original.input, seqs[user]
            if message.acknowledged and not isinstance(given, inputs.Pause | inputs.Resume | inputs.Cancel):
                assert applied, f"{given} was acknowledged and lost"
            if isinstance(given, inputs.Vote):
                applied = [seq for seq in applied if seq in self.votes]
            assert not applied or applied[-1] - applied[0] < len(applied), f"{given} was applied twice"

    def _check_snapshot(self):
        store, catalog = self.cluster.store, self.cluster.catalog
        stored, folded = (inspection.load(store, catalog, self.run, at) for at in (None, len(self.events)))
        assert stored.head.seq == len(self.events) and stored.head.state == folded.state
        assert folded.state.replace("BLOCKED", "RUNNING") == self.root.state
        snapshot, fold = (
            {task.path: json.loads(json.dumps([task.state, vars(task)])) for task in (run.root, *run.below(run.root))}
            for run in (stored, folded)
        )
        differing = {path: (snapshot.get(path), task) for path, task in fold.items() if snapshot.get(path) != task}
        assert snapshot == fold, f"the fold of {self.run} differs from its snapshot: {differing}"
        for task in (each for each in stored.below(stored.root) if each.node.kind == "map"):
            assert task.ongoing == sum(isinstance(key, int) for key in task.open), f"'{task.path}' has lost count"
        unused = {json.loads(self.payloads[ref]) for _, ref in store.unconsumed(self.run, stored.head.seq)}
        for user, message in self.messages.items():
            if message.acknowledged and isinstance(message.original.input, inputs.Signal):
                assert (user in unused) != (user in self.signalled), f"signal {user} is not in exactly one place"

    def _follow(self, event, place):
        if event.seq in self.votes:
            self.vote = self.messages[self.votes[event.seq]].original.input
        if event.target is not None:
            assert event.source == place.state, f"the task was {place.state}, not {event.source}"
        is_attempt = event.type == "start" and place.shape.kind in WORK and not place.phase
        is_attempt &= "ticket" in event.facts or not self._takes_late_result(event)
        if is_attempt or event.facts.get("probe") or event.seq in self.jobs:
            self._attempted(event, place, self.jobs.pop(event.seq, None))
        if event.type == "crash" and event.facts["safe"]:
            place.outlived += place.tickets[:1]
        if event.type == "reopen" or (event.actor and event.type == "resolve"):
            place.outlived = []
        if event.actor and event.type in ("resolve", "wake"):
            place.doubt = None
            if event.type == "resolve":  # a person vouches that nothing happened
                place.effect = None
        if event.type in ("reopen", "release") and self._is_named(event):
            place.doubt = place.effect = None
            place.licence += 1
        if handler := getattr(self, f"_on_{event.type}", None):
            handler(event, place)
        if event.type in ("fail", "excuse", "cancel", "fallback"):
            assert place.doubt is None or event.actor, "an unknown outcome was taken for a failure"
        if event.target in ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELLED"):
            left = [child.path for child in place.children.values() if child.state in OPEN]
            assert not left, f"it ended while {left} had not"
        place.state = event.target or place.state
        if place is self.root and event.target in ("FAILED", "CANCELLED"):
            owed = [each.path for each in place.subtree() if each.owes_undoing()]
            assert not owed, f"the run ended without undoing {owed}"

    def _takes_late_result(self, start):
        return [(each.type, each.task) for each in self.events[start.seq : start.seq + 1]] == [("late", start.task)]

    def _given(self, event):
        """What the person who caused it sent, unless that was a vote."""
        return self.messages[event.actor].original.input if event.actor in self.messages else None

    def _is_named(self, event):
        given = self._given(event)
        if isinstance(given, inputs.Resolve):
            return (given.task, given.action) == (event.task, "retry")
        return isinstance(given, inputs.Retry) and event.task in given.repeat

    # Attempts

    def _attempted(self, event, place, job):
        assert not self.paused, "work started in a paused run"
        arguments = place.arguments(self.input)
        if event.type == "start":
            place.tickets = []
            if arguments != place.inputs:
                place.inputs, place.identity, place.licence = arguments, place.identity + 1, place.licence + 1
                place.outlived = []
        place.tickets.append(event.seq)
        if job is None:  # its worker died before launching it
            return
        assert job.command.task == place.path and job.command.check_only == (event.type != "start")
        assert job.call.args == arguments, f"the step was given {job.call.args}, not {arguments}"
        if job.kind in KEYED:
            return  # its request id and its effect are its key's, which the oracle follows
        id, known = job.command.request_id, self.request_ids
        is_refused_id = job.kind == "reader" and not job.began
        if job.kind != "turn" and not is_refused_id:  # a turn's inputs take in all that its team has done
            assert known.setdefault(id, (place, place.identity)) == (place, place.identity), "a request id was reused"
            assert known.setdefault((place, place.licence), id) == id, "the request id changed for no reason"
        if job.kind in UNSAFE and job.began:
            self._began_unsafe(place, job)

    def _began_unsafe(self, place, job):
        assert place.doubt is None, f"an unsafe step began again after attempt {place.doubt.command.ticket}"
        assert place.effect is None or not job.call.effect, f"the effect of {place.effect.call} happened twice"
        status = job.outcome.status if job.outcome and not job.overlapped else None
        guarded = job.kind == "checked" or {"/fallback", "/compensate"} & place.shape.children.keys()
        if status in ("transient", "permanent") or (status == "error" and not guarded):
            return  # the step's own word, so only a person can run it again after a failure
        if job.call.effect:
            place.effect = job
        if job.call.effect or job.overlapped or job.kind != "checked":
            place.doubt = job

    # Values

    def _on_review(self, event, place):
        self._completed(event, place)
        place.phase = "/review"

    def _on_stop(self, event, place):
        place.stopped = True
        if "output" in event.facts:  # a race's loser that was left to finish
            self._completed(event, place)

    def _on_succeed(self, event, place):
        if place.is_asked_again and "output" not in event.facts:
            return  # no write waits for the answer any more, so it is put back as it was
        if place.phase == "/review" and not event.actor:
            assert self._output(event) == place.child("/review").result()["value"] == place.value
        else:
            self._completed(event, place)
        if place.key == "/compensate":
            for undone in place.parent.subtree():
                if undone is not place:
                    undone.identity += bool(undone.done)  # one in doubt is safe only under the same id
                    undone.licence += 1
                    undone.effect = None
        if place is self.root:
            self._check_current(place)

    def _completed(self, event, place):
        value, kind = self._output(event), place.shape.kind
        given = self._given(event)
        if kind in APPROVALS:
            if value["approved"]:
                is_signed = event.actor and self.vote.action in ("approve", "jump") and self.vote.task == place.path
                assert is_signed, "it passed without an approval"
            assert kind != "review" or value["value"] == place.parent.value
        elif isinstance(given, inputs.Resolve) and (given.task, given.action) == (place.path, "output"):
            assert value == event.actor
            place.phase = "resolved"
        elif place.phase == "/fallback" or kind in (*JOINS, "set"):
            assert value == self._derived(place), f"the join gave {value}, not {self._derived(place)}"
        elif kind == "wait":
            assert value in self.cluster.people.messages and self.signalled.setdefault(value, place) is place, (
                "a signal was reused"
            )
        elif kind in WORK:
            jobs = [self.cluster.world.jobs.get((self.run, ticket)) for ticket in place.tickets + place.outlived]
            answers = [json.loads(job.outcome.output) for job in jobs if job and job.outcome and job.outcome.output]
            assert value in answers, f"the result {value} is not that of the current attempt"
        place.value, place.done, place.doubt = value, event.seq, None
        if undo := place.children.get("/compensate"):
            undo.licence += 1
            undo.identity += undo.effect is not None
            undo.effect = undo.doubt = None

    def _derived(self, place):
        if place.phase == "/fallback":
            return place.child("/fallback").result()
        return place.arguments(self.input) if place.shape.kind == "set" else place.joined()

    def _check_current(self, place):
        """After retries, nothing that the result rests on is undone or was computed from a value since replaced."""
        if place.state != "SUCCEEDED" or place.phase == "resolved" or place.inherited:
            return
        undo = place.children.get("/compensate")
        assert undo is None or undo.state != "SUCCEEDED", f"the run succeeded on '{place.path}', which was undone"
        fallback = place.children.get("/fallback")
        if fallback and fallback.state in PASSED:
            self._check_current(fallback)
        elif place.shape.kind in WORK:
            assert place.inputs in (None, place.arguments(self.input)), f"'{place.path}' kept a stale result"
        elif place.shape.kind in JOINS and place.shape.kind != "race":
            for child in list(place.children.values()):
                if not str(child.key).startswith("/"):
                    self._check_current(child)

    def _output(self, event):
        return json.loads(self.payloads[event.facts["output"]])

    # Policies

    def _on_skip(self, event, place):
        if event.facts.get("borrowed"):
            self._on_inherit(event, place)
            return
        assert self._is_jumped(place) or not place.is_wanted(), "it was skipped although its condition held"
        place.value = self._output(event) if event.facts.get("output") else None

    def _on_inherit(self, event, place):
        facts = event.facts
        if "act" not in facts:  # which is the audit's record of it
            place.phase, place.fell_back = facts.get("phase"), bool(facts.get("fell_back"))
        if event.target:
            place.inherited = place.borrowed = True
            place.value = self._output(event) if facts.get("output") else None
            place.excused = event.target == "SKIPPED" and bool(facts.get("error"))
            place.done = (facts.get("completed") or 0) - 10**6  # before all that this run does

    def _on_borrow(self, event, place):
        place.borrowed = True

    def _on_hand_over(self, event, place):
        place.handed_over = True

    def _is_jumped(self, place):
        return any(place.parent.child(approval).has_jumped for approval in place.shape.jumped_by)

    def _on_jump(self, event, place):
        place.has_jumped = True

    def _on_redo(self, event, place):
        assert event.actor or event.facts["redo"] is None, "it was sent back although nobody asked"
        self.redone = None if event.actor else (place, event.time)

    def _on_excuse(self, event, place):
        assert place.shape.optional or event.actor, "a required task was skipped"
        place.value, place.excused = None, True

    def _on_fallback(self, event, place):
        place.phase, place.fell_back = "/fallback", True

    def _on_pause(self, event, place):
        self.paused = True

    def _on_resume(self, event, place):
        self.paused = False

    def _on_undo(self, event, place):
        self.undoer = place if place.stopped else None  # a send-back undoes only what will run again

    def _on_ready(self, event, place):
        assert place.is_wanted(), "it ran although its condition was false"
        if place.key == "/compensate" and place.parent.owes_undoing() and self.undoer is not None:
            scope, self.undoer = list(self.undoer.subtree()), None
            last = max((each for each in scope if each.owes_undoing()), key=lambda each: each.done)
            assert last is place.parent, f"it was undone before '{last.path}', which finished later"
            busy = [each.path for each in scope[1:] if each.state in OPEN]
            assert not busy, f"undoing began while {busy} had not ended"
        elif place.key == "/compensate":
            assert place.parent.done, "work that was never done was undone"

    def _on_reopen(self, event, place):
        place.is_asked_again = place.shape.kind in APPROVALS and "asked_again" in event.facts
        is_sent_back = self.redone and self.redone[1] == event.time and place in self.redone[0].subtree()
        assert event.actor or is_sent_back or place.is_asked_again, "a task ran again although nobody asked"
        place.has_jumped = place.stopped = place.inherited = False
        place.borrowed = bool(event.facts.get("borrowed"))
        place.phase, place.excused = event.facts.get("phase"), False
        if place.phase != "/review" and not place.is_asked_again:
            place.value, place.done, place.fell_back = None, 0, place.phase == "/fallback"
        if place.key == "/compensate" and place.state == "SUCCEEDED":
            place.identity, place.licence, place.effect = place.identity + 1, place.licence + 1, None
        if place is self.root:
            self.paused = False
            for each in place.subtree():
                each.handed_over = False
