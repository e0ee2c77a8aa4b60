import time

import pytest

import callsheet as cs
from callsheet.core.lifecycle import MOST_EVENTS
from callsheet.store.connect import connect
from tests.support.flows import flow


async def test_a_huge_map_of_rule_nodes_takes_several_commits_and_lets_other_runs_through(db):
    items = list(range(3 * MOST_EVENTS))
    async with cs.Engine(db) as engine:
        huge = await engine.start(flow("${m}", m={"map": "${input}", "do": {"set": "${item * 2}"}}), items)
        small = await engine.start(flow("done", name="small", a={"set": 1}))
        assert await small.result() == "done"
        assert await huge.result() == [2 * item for item in items]
        ended = {run.id: run.updated for run in await engine.runs()}
    assert ended[small.id] < ended[huge.id]


def test_a_transaction_that_was_ended_for_being_slow_gets_longer_next_time(postgres_url):
    db = connect(postgres_url, lease=1)

    def slow():
        with db.transaction(write=True):
            time.sleep(1.3)
            return db.query("select 1")

    with pytest.raises(cs.StoreError):
        slow()
    assert slow() == [(1,)]
    db.close()


@pytest.mark.parametrize("url", ["app:SECRET@127.0.0.1:5432/db", "postgresql//app:SECRET@127.0.0.1/db"])
def test_an_address_without_its_scheme_is_not_taken_for_a_file(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cs.Refused, match="as a URL") as refusal:
        connect(url)
    assert "SECRET" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []
