import getpass
import shlex

import pytest


@pytest.fixture
def gated(cli):
    blocked = cli("run", "desk:gated", "--id", "a", "--input", '{"text": "draft"}', "--json")
    assert blocked.status == 3
    return blocked.json


def test_ls_without_a_database_is_empty(cli, project):
    assert cli("ls", "--json").json == []
    assert not (project / ".callsheet").exists()


def test_the_suggested_command_works_when_pasted(cli, db):
    assert cli("--db", db, "run", "desk:gated", "--id", "it's a", "--input", '{"text": "draft"}').status == 3
    shown = cli("show", "it's a", "--db", db).out
    (suggested,) = (line for line in shown.splitlines() if "callsheet approve" in line)
    assert "  | draft" in shown
    assert cli(*shlex.split(suggested)[1:], "--value", '"edited"').status == 0
    assert cli("--json", "--db", db, "run", "desk:gated", "--id", "it's a").json["output"] == "edited"


def test_only_an_approver_may_reject(cli, gated):
    task = gated["waiting"][0]["task"]
    assert cli("reject", "a", task, "--as", "stranger").status == 2
    assert cli("reject", "a", task, "--as", "lead", "--comment", "no").status == 0
    assert cli("run", "desk:gated", "--id", "a").status == 1


def test_pause_resume_and_cancel_record_who_asked(cli, gated):
    assert cli("pause", "a", "--json").json["waiting"][0]["reason"] == "paused"
    assert cli("resume", gated["trace_id"], "--as", "ops", "--json").json["waiting"][0]["reason"] == "approval"
    assert cli("cancel", "a").status == 0
    assert cli("run", "desk:gated", "--id", "a").status == 1
    later = cli("events", "a", "--json", "--after", str(gated["seq"])).lines
    assert {event["actor"] for event in later} - {None} == {getpass.getuser(), "ops"}
    assert [run["id"] for run in cli("ls", "--state", "cancelled", "--json").json] == ["a"]
    assert cli("show", "a", "--at", str(gated["seq"]), "--json").json["state"] == "BLOCKED"


def test_an_unknown_outcome_is_resolved_with_its_output(cli):
    assert cli("run", "desk:doubtful", "--id", "a").status == 3
    assert "no answer" in cli("show", "a", "lose_contact").out
    assert cli("resolve", "a", "lose_contact", "--output", '"seven"').status == 2
    assert cli("resolve", "a", "lose_contact", "--output", "7").status == 0
    assert cli("show", "a", "lose_contact", "--json").json["output"] == 7


def test_run_waits_through_a_sleep_and_stops_for_a_signal(cli):
    blocked = cli("run", "paid.yaml", "--id", "a", "--json")
    assert (blocked.status, blocked.json["waiting"][0]["reason"]) == (3, "event")
    assert cli("signal", "a", "paid", "--data", "3").status == 0
    assert cli("run", "paid.yaml", "--id", "a", "--json").json["output"] == 3
