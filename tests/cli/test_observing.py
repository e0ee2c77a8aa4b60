import json
import signal

import pytest

from callsheet.store.runs import RunStore

STEPS = """
import logging

import callsheet as cs


@cs.step(idempotent=True)
def fetch() -> str:
    logging.getLogger(__name__).info("attempt %d\\x1b[2J", cs.context().attempt)
    if cs.context().attempt == 1:
        raise cs.Transient("not yet")
    cs.context().report_usage(input_tokens=1200, output_tokens=30)
    return "text"
"""
FLOW = """
flow: watched
modules: [watched_steps]
nodes:
  fetch: {call: fetch, retry: {delay: 0.01}}
  ok: {approval: {show: "${fetch}", approvers: [ana]}}
"""


@pytest.fixture
def blocked(project, spawn):
    (project / "watched_steps.py").write_text(STEPS)
    (project / "watched.yaml").write_text(FLOW)
    process = spawn("run", "watched.yaml", "--id", "r")
    assert "attempt 1" not in process.communicate()[1] and process.returncode == 3


def test_show_and_stats_tell_what_happened(cli, blocked):
    shown = cli("show", "r", "fetch").out
    assert "failed" in shown and "Transient: not yet" in shown and "\x1b" not in shown
    assert "Log of attempt 2:" in shown and "INFO watched_steps: attempt 2" in shown
    assert "callsheet approve r ok --as ana" in cli("show", "r", "ok").out
    one = cli("stats", "r").out
    assert all(words in one for words in ("back-off", "waiting for people", "ana", "has not answered"))
    assert cli("stats", "r", "--json").json["approvers"][0]["user"] == "ana"
    row = next(line.split() for line in cli("stats").out.splitlines() if line.startswith("fetch"))
    assert row[:5] == ["fetch", "call", "1", "100%", "1"] and row[-3:] == ["1,200", "30", "-"]
    assert cli("stats", "--since", "2200-01-01", "--json").json == []


def test_show_folds_a_long_input_and_advises_no_retry_of_a_map_that_is_too_large(cli, project, monkeypatch):
    monkeypatch.setattr("callsheet.core.kinds.map.MAX_VALUE_BYTES", 1000)
    (project / "big.yaml").write_text('flow: big\nnodes:\n  m: {map: "${input}", do: {set: "${item}"}}\n')
    cli("run", "big.yaml", "--id", "r", "--input", json.dumps([f"{n:x>50}" for n in range(100)]))
    shown = cli("show", "r").out
    assert "82 more lines" in shown and "x99" not in shown and "x99" in cli("show", "r", "--all").out
    assert "TooLarge" in shown and "callsheet retry" not in shown


TROUBLED = """
import callsheet as cs
from callsheet.flow.define import define

@cs.step(idempotent=True)
def refuse(n: int) -> int:
    raise cs.Permanent(f"Not {n}.")

def each(count, policy):
    do = {"call": "refuse", "with": {"n": "${item}"}, "on_failure": policy}
    return {"map": f"${{range({count})}}", "concurrency": 60, "do": do}

nodes = {"tried": each(12, "skip"), "m": each(20, "human")}
many = define({"flow": "many", "nodes": nodes}, steps={"refuse": refuse})
"""


def test_a_large_run_is_shown_and_answered_without_reading_its_items(cli, project, monkeypatch):
    (project / "troubled.py").write_text(TROUBLED)
    cli("run", "troubled.py:many", "--id", "r")
    whole = cli("show", "r").out
    monkeypatch.setattr("callsheet.reading.readers.LARGE_RUN", 20)
    assert "--json lists 2 more notes" in whole and "--json lists 2 more notes" in cli("show", "r", "--all").out
    monkeypatch.setattr("callsheet.reading.inspection.load", lambda *_: pytest.fail("It read every task."))
    folded = cli("show", "r").out
    assert folded.split("Note on")[0] == whole.split("Note on")[0] and "Notes on folded items are left out" in folded
    assert "--json lists 10 more waiting tasks" in folded
    told = cli("resolve", "r", "m[19]", "--skip").out
    assert "--json lists 9 more waiting tasks" in told and "Note" not in told
    assert told.count("Traceback") == whole.count("Traceback") == 10


def test_all_of_a_runs_events_are_read_a_page_at_a_time(cli, blocked, monkeypatch):
    whole, events, sizes = cli("events", "r", "--json").lines, RunStore.events, []
    monkeypatch.setattr("callsheet.cli.reading.EVENTS_PER_BATCH", 3)
    monkeypatch.setattr(RunStore, "events", lambda *a: sizes.append(len(found := events(*a))) or found)
    assert cli("events", "r", "--after", "1", "--json").lines == whole[1:] and len(sizes) > max(sizes) == 3
    assert cli("events", "r", "--node", "ok", "--json").lines == [event for event in whole if event["task"] == "ok"]


def test_events_are_filtered_and_followed(cli, spawn, blocked):
    found = cli("events", "--flow", "watched", "--node", "fetch", "--state", "ready", "--since", "1h", "--json").lines
    assert [(event["run"], event["type"]) for event in found] == [("r", "ready"), ("r", "retry")]
    assert cli("events", "r", "--limit", "1", "--json").lines == cli("events", "r", "--json").lines[-1:]
    one, every = spawn("events", "r", "--follow", "--json"), spawn("events", "-f", "--limit", "1", "--json")
    first = one.stdout.readline()
    assert every.stdout.readline()
    cli("approve", "r", "ok", "--as", "ana")
    assert list(map(json.loads, [first, *one.stdout])) == cli("events", "r", "--json").lines and one.wait() == 0
    assert json.loads(every.stdout.readline())["actor"] == "ana"
    every.send_signal(signal.SIGINT)
    assert every.wait() == 0


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("events --since soon", "an age such as 15m"),
        ("events --since 1m --until 1h", "later than"),
        ("events --state faild", "Did you mean 'FAILED'"),
        ("events --after 3", "needs RUN"),
        ("stats r --flow f", "do not go with RUN"),
    ],
)
def test_bad_filters_are_refused(cli, words, advice):
    result = cli(*words.split())
    assert result.status == 2 and advice in result.err


def test_stats_before_any_run(cli):
    assert cli("stats", "--json").json == [] and cli("stats").err.startswith("No runs. There is no database at")


@pytest.mark.parametrize("command", ["ls", "stats"])
def test_a_mistyped_flow_or_database_is_named(cli, project, command):
    (project / "tiny.yaml").write_text("{flow: tiny, nodes: {a: {set: 1}}}")
    assert cli("run", "tiny.yaml", "--db", "data/runs.db").status == 0
    nearest = f"Did you mean '{project.resolve() / 'data/runs.db'}'?"
    for words, advice in [
        ("--db data/runs.db --flow tyni", "has no flow 'tyni'."),
        ("--db data/runs.db --flow tinny", "Did you mean 'tiny'?"),
        ("--db data/rnus.db", nearest),
        ("--db sqlite:///dta/runs.db", nearest),
        ("--db callsheet.db", "callsheet.db: nothing has run yet.\n"),
    ]:
        text, data = cli(command, *words.split()), cli(command, *words.split(), "--json")
        assert (text.status, text.out, data.status, data.json) == (0, "", 0, [])
        assert advice in text.err and advice in data.err
    narrowed = ("--state", "FAILED") if command == "ls" else ("--since", "2999-01-01")
    assert cli(command, "--db", "data/runs.db", "--flow", "tiny", *narrowed).err == "No runs.\n"
