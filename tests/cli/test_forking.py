import pytest


@pytest.fixture
def effects(cli, project):
    assert cli("run", "desk:echo", "--id", "a", "--input", '{"text": "one"}').status == 0
    return lambda: (project / "effects.txt").read_text().split()


def test_a_dry_run_shows_the_plan_and_stores_nothing(cli, effects):
    plan = cli("fork", "a", "--from", "record", "--dry-run", "--json").json
    assert (plan["kept"], plan["repeats"]) == (["judge"], ["record"])
    assert "UNSAFE" in cli("fork", "a", "--from", "judge", "--dry-run").out
    assert len(cli("ls", "--json").json) == 1


def test_yes_does_not_agree_to_repeat_an_effect(cli, effects):
    refused = cli("fork", "a", "--from", "judge", "--flow", "desk:echo", "--yes")
    assert refused.status == 2 and "--repeat record" in refused.err
    assert effects() == ["one"] and len(cli("ls", "--json").json) == 1


def test_with_a_flow_the_fork_is_driven(cli, effects):
    words = ("--flow", "desk:echo", "--input", '{"text": "two"}', "--repeat", "record", "--json")
    forked = cli("fork", "a", "--from", "record", *words)
    assert (forked.status, forked.json["output"], effects()) == (0, "two", ["one", "two"])
    assert "reads input that has changed" in forked.err


def test_without_a_flow_the_fork_is_stored_and_says_so(cli, effects):
    forked = cli("fork", "a", "--from", "record", "--repeat", "record", "--id", "b")
    assert (forked.status, forked.out, effects()) == (0, "b\n", ["one"]) and "--id b" in forked.err
    assert cli("run", "desk:echo", "--id", "b").status == 0 and effects() == ["one", "one"]


def test_resolving_in_bulk_shows_the_count_and_needs_a_yes(cli):
    assert [cli("run", "desk:doubtful", "--id", id).status for id in "abc"] == [3] * 3
    unasked = cli("resolve", "--all", "--output", "7")
    assert unasked.status == 2 and "3 blocked tasks in 3 runs" in unasked.err and "--yes" in unasked.err
    for idle in (["--dry-run"], ["--flow", "other"], ["--reason", "human"], ["--task", "x*"]):
        assert cli("resolve", "--all", "--skip", "--yes", "--json", *idle).json["resolved"] == 0
    for wrong in (["--all", "--flow", ""], ["--flow", "doubtful"], ["a", "lose_contact", "--dry-run"]):
        assert cli("resolve", "--skip", "--yes", *wrong).status == 2
    misfit = cli("resolve", "--all", "--output", '"seven"', "--yes")
    assert misfit.status == 2 and "Resolved 0 of 3" in misfit.out
    assert cli("resolve", "a", "--all", "--output", "1", "--yes", "--json").json["resolved"] == 1
    assert cli("resolve", "--all", "--task", "lose*", "--output", "7", "-y", "--as", "ops").out == "Resolved 2 of 2.\n"
    assert [cli("show", id, "--json").json["output"] for id in "abc"] == [1, 7, 7]
    assert "ops" in {event["actor"] for event in cli("events", "b", "--json").lines}
