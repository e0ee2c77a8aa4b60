import csv
import io
import shlex

import pytest


@pytest.fixture
def review(cli, db, monkeypatch):
    """Gives a command for the approval of a run that the clerk started."""
    monkeypatch.setenv("CALLSHEET_DB", db)
    assert cli("run", "expense.yaml", "--id", "a", "--as", "clerk", "--input", '{"text": "taxi"}').status == 3
    return lambda verb, user, *words: cli(verb, "a", "review", "--as", user, *words)


def drive(cli):
    return cli("run", "expense.yaml", "--id", "a", "--json").json


def test_every_answer_is_audited_as_from_the_command_line(cli, review):
    assert "started the run" in review("approve", "clerk").err
    assert review("nudge", "clerk").status == 0
    assert review("send-back", "lead", "--to", "draft", "--comment", "bus").status == 0
    assert drive(cli)["state"] == "BLOCKED"
    assert review("approve", "lead").status == 2
    for verb, user, *words in [
        ("transfer", "lead", "--to", "deputy"),
        ("delegate", "deputy", "--to", "aide"),
        ("approve", "aide"),
        ("add-signer", "deputy", "--to", "legal", "--position", "before"),
        ("approve", "legal"),
        ("jump", "deputy", "--to", "file"),
    ]:
        assert review(verb, user, *words, "--round", "2").status == 0
    assert drive(cli)["output"] == "bus"
    records = [record for record in cli("audit", "a").lines if record["actor"]]
    actions = "nudge send_back transfer delegate advise_approve add_signer approve jump"
    assert [record["action"] for record in records] == actions.split()
    assert {record["channel"] for record in records} == {"cli"}
    assert [record["position"] for record in cli("audit", "--actor", "deputy", "--json").lines] == [
        None,
        "before",
        None,
    ]


def test_the_inbox_has_commands_that_work(cli, review):
    assert cli("inbox", "--as", "clerk").out == "Nothing waits for clerk.\n"
    assert [(each["run"], each["show"]) for each in cli("inbox", "--as", "lead", "--json").json] == [("a", "taxi")]
    (command,) = (line for line in cli("inbox", "--as", "lead").out.splitlines() if "send-back" in line)
    assert cli(*shlex.split(command)[1:]).status == 0
    assert cli("inbox", "--as", "lead", "--json").json == []


def test_an_inbox_needs_no_database(cli, project):
    assert cli("inbox", "--json").json == [] and not (project / ".callsheet").exists()


def test_users_text_is_never_a_formula_in_csv(cli, review):
    comments = ["=1+1", " +SUM(A1)", "-2", "@x", "\t=1", "＝1", 'plain, "quoted"\n=1']
    holder = "lead"
    for number, comment in enumerate(comments):
        assert review("transfer", holder, "--to", (holder := f"=u{number}"), f"--comment={comment}").status == 0
    rows = list(csv.DictReader(io.StringIO(cli("audit", "--format", "csv").out)))[1:]
    assert [row["comment"] for row in rows] == [*(f"'{comment}" for comment in comments[:-1]), comments[-1]]
    assert (rows[1]["actor"], rows[1]["to"], rows[1]["shown"]) == ("'=u0", "'=u1", "taxi")


def test_the_audit_is_filtered_by_time_and_flow(cli, review):
    assert len(cli("audit", "--since", "2020-01-01", "--flow", "expense").lines) == 1
    assert cli("audit", "--until", "2020-01-01T00:00Z").out == cli("audit", "--flow", "other").out == ""
    assert [cli("audit", *words).status for words in (["--since", "soon"], ["nowhere"])] == [2, 2]
