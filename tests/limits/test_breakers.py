from collections import Counter

import pytest

from callsheet.store.dialect import Unavailable
from tests.limits.rig import OK, busiest_second, failing, fan_out, most_at_once

MANUAL = {"api": {"breaker": {"reset": "manual"}}}


def down(until, since=0.0):
    return lambda call: failing() if since <= call.time < until else OK


@pytest.mark.parametrize(
    ("status", "state"),
    [("transient", "open"), ("unknown", "open"), ("permanent", "closed"), ("error", "closed"), ("invalid", "closed")],
)
def test_only_transient_failures_and_timeouts_open_it(rig, status, state):
    rig.serve(fan_out("api"))
    rig.answer = lambda call: failing(status)
    rig.start("r", 30)
    rig.run(0.9)
    assert rig.breaker("api") == state


def test_an_outage_makes_no_storm_and_loses_no_run(rig):
    rig.serve(fan_out("api"))
    rig.answer = down(7, since=4)
    for number in range(120):
        rig.start(f"r{number}", 10, at=number / 10)
    assert rig.run() < 20
    assert rig.states() == {"SUCCEEDED"}
    assert len(rig.calls) <= 1.1 * 1200
    assert busiest_second(rig.calls) <= 170
    assert sum(5 <= call.time < 7 for call in rig.calls) <= 2


def test_a_run_behind_an_open_breaker_says_so(rig):
    rig.serve(fan_out("api"))
    rig.answer = down(60)
    rig.start("first", 30)
    rig.start("r", at=0.1)
    rig.run(0.5)
    view = rig.show("r")
    assert (view.state, [wait.reason for wait in view.waiting]) == ("RUNNING", ["breaker"])
    assert "breaker of 'api' to close (20 of the last 20 calls failed)" in view.status


def test_probes_take_turns_so_a_long_outage_fails_no_task(rig):
    rig.serve(fan_out("api"))
    rig.answer = down(30)
    rig.start("big", 30)
    rig.start("urgent", priority=10)
    rig.run()
    assert rig.states() == {"SUCCEEDED"}
    assert max(Counter((call.run, call.item) for call in rig.calls if call.time < 30).values()) <= 3


def test_a_few_bad_items_do_not_open_it(rig):
    rig.serve(fan_out("api", on_failure="skip", retry={"max": 3}))
    rig.answer = lambda call: failing() if call.item < 10 else OK
    rig.start("r", 15)
    assert rig.run() < 3.6  # their own back-off
    assert rig.states() == {"SUCCEEDED"}
    assert not rig.gates.all()


def test_bad_items_that_opened_it_cannot_keep_good_work_out(rig):
    rig.serve(fan_out("api", on_failure="skip", retry={"max": 3}))
    rig.answer = lambda call: failing() if call.run == "bad" else OK
    rig.start("bad", 25)
    rig.start("good", 10, at=0.5)
    rig.run(4)
    assert rig.show("good").state == "SUCCEEDED"
    assert rig.run() < 15
    assert rig.states() == {"SUCCEEDED"}


@pytest.mark.parametrize(("resources", "seconds"), [({}, 2.5), ({"api": {"concurrency": 5}}, 7)])
def test_a_hundred_items_that_each_fail_once_do_not_crawl(rig, resources, seconds):
    rig.serve(fan_out("api"), resources=resources)
    rig.answer = lambda call: failing() if call.attempt == 1 else OK
    rig.start("r", 100)
    assert rig.run() < seconds
    assert (rig.states(), len(rig.calls)) == ({"SUCCEEDED"}, 200)


def test_the_ramp_ends(rig):
    rig.serve(fan_out("api"))
    rig.answer = down(0.5)
    rig.start("r", 20)
    rig.start("later", 300, at=5)
    rig.run()
    assert {call.time for call in rig.calls if call.run == "later"} == {5}


def test_workers_share_one_probe_and_it_expires_with_its_lease(shared):
    shared.serve(fan_out("api"), workers=3)
    shared.answer = down(0.5)
    shared.takes = lambda call: 1000 if 0.5 < call.time < 10 else 0.01
    shared.start("first", 20)
    for worker in (1, 2):
        shared.start(f"r{worker}", 5, at=0.1, worker=worker)
    shared.run(10)
    (probe,) = shared.calls[20:]
    shared.kill(next(committer for committer in shared.workers if committer.runs.worker == probe.worker))
    shared.run(20)
    assert shared.calls[21].time <= 10.5
    assert (shared.states(), shared.breaker("api")) == ({"SUCCEEDED"}, "closed")


def test_an_open_breaker_survives_a_restart(shared):
    shared.serve(fan_out("api"))
    shared.answer = down(60)
    shared.start("r", 30)
    shared.run(0.1)
    shared.kill(shared.workers[0])
    shared.serve(fan_out("api"))
    shared.run(3.5)
    assert len(shared.calls) == 33
    assert most_at_once(shared.calls[30:]) == 1


def test_a_manual_breaker_blocks_runs_until_a_person_resets_it(shared):
    shared.serve(fan_out("api"), fan_out("other"), resources=MANUAL)
    shared.answer = down(0.1)
    shared.start("r", 25)
    shared.run()
    assert not shared.workers[0].runs.owned
    shared.kill(shared.workers[0])
    shared.serve(*shared.flows, resources=MANUAL)
    shared.start("late")
    shared.start("other", flow=1)
    shared.run()
    assert len(shared.calls) == 26
    for view in map(shared.show, ["r", "late"]):
        assert view.state == "BLOCKED"
        assert {(wait.reason, wait.command) for wait in view.waiting} == {("breaker", "callsheet breaker reset api")}
    shared.reset("api")
    shared.run()
    assert shared.states() == {"SUCCEEDED"}
    assert [call.attempt for call in shared.calls if call.run == "late"] == [1]


def test_the_global_breaker_stops_every_resource_on_every_worker(shared):
    shared.serve(fan_out("api"), fan_out("other"), workers=2, breaker={"min_calls": 10})
    shared.answer = down(0.1)
    shared.start("r", 12)
    shared.start("other", flow=1, at=1, worker=1)
    shared.run()
    assert (shared.states(), len(shared.calls)) == ({"BLOCKED"}, 12)
    assert [wait.command for wait in shared.show("other").waiting] == ["callsheet breaker reset --global"]
    assert not any(committer.runs.owned for committer in shared.workers)
    shared.reset("")
    shared.run()
    assert shared.states() == {"SUCCEEDED"}


def test_the_global_breaker_can_be_turned_off(rig):
    rig.serve(fan_out("api"), breaker={"min_calls": 10, "enabled": False})
    rig.answer = down(0.1)
    rig.start("r", 12)
    rig.run()
    assert rig.states() == {"SUCCEEDED"}


def test_a_failed_commit_does_not_lose_the_opening(rig, monkeypatch):
    rig.serve(fan_out("api"), resources=MANUAL)
    rig.answer = down(0.1)
    committer, query, commit, refused = rig.workers[0], rig.db.query, rig.workers[0].commit, []

    def refuse_once(sql, *params):
        if sql.startswith("update gates") and not refused:
            refused.append(sql)
            raise Unavailable("away")
        return query(sql, *params)

    def persist(requests, now):
        try:
            return commit(requests, now)
        except Unavailable:
            return commit(requests, now)

    monkeypatch.setattr(rig.db, "query", refuse_once)
    monkeypatch.setattr(committer, "commit", persist)
    rig.start("r", 25)
    rig.run()
    assert refused
    assert (rig.breaker("api"), rig.states(), len(rig.calls)) == ("stopped", {"BLOCKED"}, 25)
