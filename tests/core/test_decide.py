"""The core alone, with no store, clock or executor: orders of events that are hard to arrange in an engine."""

import pytest

import callsheet as cs
from callsheet.core import inputs
from callsheet.core.commands import Outcome
from callsheet.core.decide import decide
from callsheet.core.lifecycle import Lifecycle
from callsheet.core.run import Run, RunHead
from callsheet.core.transitions import TRANSITIONS, IllegalTransition
from callsheet.states import FINISHED
from tests.support.flows import call, flow, safe, scripted

DONE = Outcome("succeeded", b"1")
TIMED_OUT = Outcome("unknown", error={"type": "Timeout", "message": ""}, over=False)


def fresh(definition):
    """Nothing is committed, so the run never reads its history."""
    return Run(RunHead("r", "f", definition.hash, "trace", "span", None, 0, "input", 0, 0), definition.root, None)


def started(definition):
    run = fresh(definition)
    decide(run, inputs.Start(b"null"), 0)
    return run


def attempt(run, now=0):
    return decide(run, inputs.Dispatch("a", "worker", idempotent=True), now)


def report(run, command, outcome, now=0):
    decide(run, inputs.Report(command.task, command.ticket, outcome), now)


def checked():
    return started(flow(a=call(scripted("pay", check=lambda value: None), timeout=10)))


def test_a_finished_task_can_only_open_a_new_round():
    assert all(TRANSITIONS[state] == {"reopen": "CREATED"} for state in FINISHED)


def test_a_missing_transition_names_state_and_trigger():
    run = started(flow(a=call(safe("a"))))
    with pytest.raises(IllegalTransition, match=r"'a' is READY.*'succeed'"):
        Lifecycle(run, 0).move(run.at("a"), "succeed")


def test_the_same_inputs_give_the_same_events_and_folding_them_gives_the_same_tasks():
    definition = flow("${b}", a=call(safe("a")), b={"map": [1, 2], "do": {"set": "${[a, item]}"}})

    def play():
        run = started(definition)
        report(run, attempt(run), Outcome("transient"))
        report(run, attempt(run, 5), DONE, 6)
        return run

    def tasks(run):
        return {task.path: (task.state, task.__dict__) for task in (run.root, *run.below(run.root))}

    run, folded = play(), fresh(definition)
    for event in run.events:
        folded.apply(event)
    assert (run.state, run.events, tasks(folded)) == ("SUCCEEDED", play().events, tasks(run))


def test_a_stale_or_repeated_outcome_changes_nothing_but_its_usage_counts_once():
    run = started(flow(a=call(safe("a"))))
    first = attempt(run)
    report(run, first, TIMED_OUT)
    attempt(run, 5)
    for _ in range(2):
        report(run, first, Outcome("succeeded", b"1", usage={"model_calls": 1}), 6)
    assert (run.at("a").state, run.at("a").usage) == ("RUNNING", {"model_calls": 1})


@pytest.mark.parametrize(("dead", "now", "state"), [(True, 11, "READY"), (True, 9, "BLOCKED"), (False, 11, "BLOCKED")])
def test_a_checks_none_allows_a_re_run_only_once_the_attempt_is_over_and_its_deadline_past(dead, now, state):
    run = checked()
    attempt(run)
    decide(run, inputs.Lost("a", dead=dead, idempotent=False), 1)
    check = attempt(run, now)
    report(run, check, Outcome("absent"), 12)
    assert (check.check_only, run.at("a").state) == (True, state)


def test_a_late_result_beats_the_check_that_was_in_flight():
    run = checked()
    first = attempt(run)
    report(run, first, TIMED_OUT, 10)
    check = attempt(run, 11)
    report(run, first, DONE, 12)
    report(run, check, Outcome("absent"), 13)
    assert (run.state, run.at("a").attempts) == ("SUCCEEDED", 1)


def test_a_refused_input_leaves_no_event():
    run = started(flow(a=call(safe("a"))))
    before = list(run.events)
    for given in (inputs.Retry(), inputs.Resolve("a", "skip"), inputs.Vote("b", "u", "approve"), inputs.Signal("x", 1)):
        with pytest.raises(cs.Refused):
            decide(run, given, 1)
    assert run.events == before


def test_a_long_chain_of_rule_nodes_does_not_overflow_the_stack():
    run = started(flow("${count}", count={"loop": {"max": 1500, "start": 0}, "do": {"set": "${previous + 1}"}}))
    assert run.output(run.root) == 1500
