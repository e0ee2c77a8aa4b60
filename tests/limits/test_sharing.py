from collections import Counter

import pytest

from callsheet.core import inputs
from callsheet.runtime.requests import Request
from tests.limits.rig import busiest_second, fan_out, most_at_once

ONE_SLOT = {"api": {"concurrency": 1}}


def test_ten_workers_share_a_rate_and_a_concurrency_limit(shared):
    shared.serve(fan_out("api"), workers=10, resources={"api": {"concurrency": 4, "rate": "20/s"}})
    shared.takes = lambda call: 0.01 if call.time < 1.5 else 0.5  # first the rate binds, then the slots

    def used_slots_equal_live_attempts():
        live = sum(len(attempts) for committer in shared.workers for attempts in committer.runs.attempts.values())
        assert shared.gates.slots_used("api") == live <= 4

    shared.after_commit = used_slots_equal_live_attempts
    for worker in range(10):
        shared.start(f"r{worker}", 5, worker=worker)
    assert shared.run() < 4.5
    assert shared.states() == {"SUCCEEDED"}
    assert (busiest_second(shared.calls), most_at_once(shared.calls)) == (20, 4)
    assert len({call.worker for call in shared.calls[:12]}) == 10


def test_a_freed_slot_goes_at_once_to_the_worker_that_waited_longest(shared):
    shared.serve(fan_out("api"), workers=3, resources=ONE_SLOT)
    shared.start("huge", 100)
    shared.start("a", 2, worker=1, at=0.001)
    shared.start("b", 2, worker=2, at=0.002)
    shared.run(0.065)
    assert [call.run for call in shared.calls] == ["huge", "a", "b", "huge", "a", "b", "huge"]


def test_workers_get_their_turns_when_every_hint_is_lost(shared):
    shared.hints = False
    shared.serve(fan_out("api"), workers=2, resources=ONE_SLOT)
    shared.start("a", 3)
    shared.start("b", 3, worker=1)
    assert shared.run() < 3.1
    assert (shared.states(), most_at_once(shared.calls)) == ({"SUCCEEDED"}, 1)


@pytest.mark.parametrize("dead", ["holder", "waiter"])
def test_a_dead_worker_keeps_neither_slot_nor_turn(shared, dead):
    shared.serve(fan_out("api"), workers=3, resources=ONE_SLOT)
    shared.takes = lambda call: 1000 if dead == "holder" and len(shared.calls) == 1 else 0.2
    for worker in range(3):
        shared.start(f"r{worker}", worker=worker)
    shared.run(0.1)
    shared.kill(shared.workers[0 if dead == "holder" else 1])
    shared.run(1.5)
    assert shared.states() == {"SUCCEEDED"}
    assert shared.gates.slots_used("api") == 0


def test_a_cancel_frees_slots_and_turns(shared):
    shared.serve(fan_out("api"), workers=3, resources=ONE_SLOT)
    shared.takes = lambda call: 1000
    for worker in range(3):
        shared.start(f"r{worker}", worker=worker)
    shared.run(0.1)
    for worker in (1, 0):
        shared.send(Request(f"r{worker}", inputs.Cancel()), worker=worker)
        shared.run(0.1)
    assert Counter(call.run for call in shared.calls) == {"r0": 1, "r2": 1}


def test_a_rate_holds_through_a_restart(shared):
    resources = {"api": {"rate": "1/min"}}
    shared.serve(fan_out("api"), resources=resources)
    shared.start("r", 2)
    shared.run(1)
    shared.kill(shared.workers[0])
    shared.serve(fan_out("api"), resources=resources)
    shared.run()
    assert 60 <= shared.calls[1].time < 62
