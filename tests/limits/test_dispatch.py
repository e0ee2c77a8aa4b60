import pytest

from tests.limits.rig import OK, busiest_second, failing, fan_out, most_at_once


def test_waiting_for_a_slot_costs_no_attempt_and_no_timeout(rig):
    rig.serve(fan_out("api", timeout="2s"), resources={"api": {"concurrency": 3}})
    rig.takes = lambda call: 1.0
    rig.start("r", 30)
    rig.run(0.5)
    view = rig.show("r")
    assert [wait.reason for wait in view.waiting] == ["limit"]
    assert "limit of 'api' (3 at a time)" in view.waiting[0].text
    assert rig.run() == pytest.approx(10)
    assert most_at_once(rig.calls) == 3
    assert [call.attempt for call in rig.calls] == [1] * 30
    assert rig.states() == {"SUCCEEDED"}


@pytest.mark.parametrize("rate", [2, 10, 200])
def test_a_rate_is_smooth_and_idleness_saves_up_no_burst(rig, rate):
    rig.serve(fan_out("api"), resources={"api": {"rate": rate}})
    rig.start("first")
    rig.start("r", 2 * rate, at=60)
    assert 61 < rig.run() < 62.1
    assert 0.98 * rate <= busiest_second(rig.calls) <= rate
    assert sum(60 <= call.time < 60.1 for call in rig.calls) <= 1 + 0.12 * rate


def test_a_slow_resource_never_starves_a_fast_one(rig):
    rig.serve(fan_out("slow"), fan_out("fast"), resources={"slow": {"concurrency": 2}})
    rig.takes = lambda call: 100 if call.resource == "slow" else 0.01
    rig.start("slow", 500)
    rig.start("fast", 50, flow=1, at=1)
    rig.run(1.1)
    assert rig.show("fast").state == "SUCCEEDED"


def test_a_huge_run_never_starves_small_ones(rig):
    rig.serve(fan_out("api"), resources={"api": {"concurrency": 1}})
    rig.start("huge", 1000)
    for number in range(3):
        rig.start(f"small{number}", 2, at=0.005)
    rig.run(0.1)
    assert [rig.show(f"small{number}").state for number in range(3)] == ["SUCCEEDED"] * 3


def test_higher_priorities_go_first(rig):
    rig.serve(fan_out("api"), resources={"api": {"concurrency": 1}})
    for id, priority in [("low", -1), ("usual", 0), ("high", 5)]:
        rig.start(id, 2, priority=priority)
    rig.run()
    assert [call.run for call in rig.calls] == ["high", "high", "usual", "usual", "low", "low"]


def test_retries_of_all_runs_wait_for_one_budget_and_none_is_lost(rig):
    rig.serve(fan_out("api", retry={"max": 2, "delay": 0.01}), resources={"api": {"breaker": {"reset": "off"}}})
    rig.answer = lambda call: failing() if call.attempt < 3 and call.run != "new" else OK
    for number in range(10):
        rig.start(f"r{number}", 10)
    rig.start("new", at=1)
    rig.run(1.05)
    assert sum(call.attempt == 2 for call in rig.calls) <= 20 + 10 + 11  # saved up, earned, and a second's floor
    assert rig.show("new").state == "SUCCEEDED"
    rig.run()
    assert rig.states() == {"SUCCEEDED"}
    assert len(rig.calls) == 301


def test_a_quiet_system_retries_promptly_even_with_no_budget(rig):
    rig.serve(fan_out("api", retry={"max": 3, "delay": 0.01}), resources={"api": {"retry_budget": 0}})
    rig.answer = lambda call: failing() if call.attempt < 4 else OK
    rig.start("r")
    assert rig.run() < 0.12
    assert rig.states() == {"SUCCEEDED"}


def test_retry_after_holds_back_the_resource_on_every_worker(shared):
    shared.serve(fan_out("api"), fan_out("other"), workers=2)
    shared.answer = lambda call: failing(retry_after=5) if call is shared.calls[0] else OK
    shared.start("told")
    shared.start("elsewhere", at=1, worker=1)
    shared.start("other", at=1, flow=1)
    shared.run(2)
    assert [call.run for call in shared.calls] == ["told", "other"]
    assert "'api' asked for a pause" in shared.show("elsewhere").status
    assert shared.run() < 5.1
    assert shared.states() == {"SUCCEEDED"}


def test_one_long_retry_after_holds_the_resource_for_five_minutes_at_most(rig):
    rig.serve(fan_out("api"))
    rig.answer = lambda call: failing(retry_after=86400) if call.run == "told" else OK
    rig.start("told")
    rig.start("next", at=1)
    rig.run(301)
    assert [(call.run, round(call.time)) for call in rig.calls] == [("told", 0), ("next", 300)]


def test_unconfigured_limits_cost_no_query_for_each_step(rig, monkeypatch):
    rig.serve(fan_out("api"))
    seen, query = [], rig.db.query
    monkeypatch.setattr(rig.db, "query", lambda sql, *params: seen.append(sql) or query(sql, *params))
    for number in range(20):
        rig.start(f"r{number}", 3, at=number / 10)
    rig.run()
    assert len([sql for sql in seen if not sql.startswith("create") and ("gates" in sql or "slot" in sql)]) == 1
    rig.workers[0].dispatcher.gates.look_again()
    assert not rig.workers[0].has_work()
