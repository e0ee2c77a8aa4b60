"""The commands and routes, and what an export holds."""

import json
import logging

import pytest

import callsheet as cs
from tests.server.conftest import server
from tests.support.flows import call, flow, safe

__all__ = ["server"]


def test_prune_counts_first_and_a_batch_does_not_run_its_pruned_lines_again(cli, project):
    (project / "lines.jsonl").write_text('{"n": 1}\n{"n": 2}\n')
    assert cli("run", "flow.yaml", "--inputs", "lines.jsonl").status == 0
    assert cli("prune", "--older-than", "0s", "--dry-run", "--json").json["runs"] == 2
    unasked = cli("prune", "--older-than", "0s")
    assert (unasked.status, "2  SUCCEEDED  noting" in unasked.err, "--yes" in unasked.err) == (2, True, True)
    assert cli("prune", "--older-than", "0s", "--flow", "", "--yes").status == 2
    assert "Deleted 2 runs" in cli("prune", "--older-than", "0s", "--state", "succeeded", "--yes").out
    assert cli("run", "flow.yaml", "--inputs", "lines.jsonl").status == 0
    (project / "lines.jsonl").write_text('{"n": 1}\n{"n": 2}\n{"n": 3}\n')
    again = cli("run", "flow.yaml", "--inputs", "lines.jsonl")
    assert (again.status, "Left out 2 lines" in again.err) == (0, True)
    assert sorted((project / "journal").read_text().split()) == ["1", "2", "3"]


def test_export_and_delete_one_run(cli, project):
    cli("run", "flow.yaml", "--input", '{"n": 3}', "--id", "r")
    assert cli("export", "r", "r.json").status == 0
    assert json.loads((project / "r.json").read_text()) == cli("export", "r").json
    assert (project / "r.json").stat().st_mode & 0o077 == 0
    assert "never overwritten" in cli("export", "r", "r.json").err
    assert cli("delete", "r").status == 2
    assert cli("delete", "r", "--yes", "--json").json["runs"] == 1
    assert cli("run", "flow.yaml", "--input", '{"n": 3}', "--id", "r").status == 2
    assert cli("delete", "r", "--forget", "--yes").status == 0
    assert cli("run", "flow.yaml", "--input", '{"n": 3}', "--id", "r").status == 0


async def test_the_routes_prune_only_when_told_and_a_repeated_start_does_not_run_again(server):
    admin = server.headers("admin")

    async def start():
        return await server.http.post("/api/runs", json={"flow": "echo"}, headers=admin | {"Idempotency-Key": "k"})

    id = (await start()).json()["id"]
    await server.engine.run(id).result()
    await server.settled("waits", id="live")
    assert (await server.http.get(f"/api/runs/{id}/export?data=false", headers=admin)).json()["run"]["id"] == id
    for body in ({}, {"dry_run": False}):
        assert (await server.http.post("/api/prune", json={"older_than": "0s"} | body, headers=admin)).json()[
            "runs"
        ] == 1
    assert (await start()).status_code == 409
    assert (await server.http.delete("/api/runs/live", headers=admin)).status_code == 409
    await server.engine.run("live").cancel()
    statuses = [(await server.http.delete("/api/runs/live", headers=admin)).status_code for _ in range(2)]
    assert statuses == [200, 404]


async def test_a_webhook_for_a_pruned_run_is_a_duplicate(db):
    from callsheet.triggers.webhook import Webhook

    table = {"flow": "f", "secret": "whsec_" + "A" * 32, "run": "${body.order}", "input": "${body}"}
    config = cs.Config.parse({"webhooks": {"shop": table}})
    async with cs.Engine(db, flows=[flow(a={"set": 1})], config=config) as engine:
        hook = Webhook(engine, config.webhooks["shop"])
        await engine.run((await hook.deliver("first", {"order": "o"})).run).result()
        await engine.prune(0)
        assert [(await hook.deliver(id, {"order": "o"})).outcome for id in ("first", "second")] == ["duplicate"] * 2
        assert await engine.runs() == []


@pytest.mark.parametrize("data", [True, False])
async def test_an_export_has_no_credential_and_data_only_if_asked(db, data):
    def fail(value):
        logging.getLogger("app").warning("Read %s", value)
        raise cs.Permanent(f"Cannot treat {value}")

    config = cs.Config.parse({"models": {"default": {"model": "m", "api_key": "sk-configured"}}})
    f = flow(ask={"approval": {"show": "${input}"}}, a=call(safe("s", fail), "${input.name}", after=["ask"]))
    given = {"name": "Patient Zero", "note": "sk-configured or postgresql://u:in-a-url@db/x", "password": "by-name"}
    async with cs.Engine(db, config=config) as engine:
        run = await engine.start(f, given, user="Starter")
        await run.wait()
        await run.approve("ask", user="Approver", comment="Remark")
        await run.wait()
        document = await engine.export(run.id, data=data)
        assert len(document["events"]) == (await run.show()).seq
    text = json.dumps(document)
    assert [secret for secret in ("sk-configured", "in-a-url", "by-name") if secret in text] == []
    assert [word in text for word in ("Patient Zero", "Starter", "Approver", "Remark")] == [data] * 4
    assert (document["flow"], len(document["logs"])) == (f.spec, 1)
    assert {"callsheet", "python", "schema"} <= document["versions"].keys()
    assert document["data"][document["tasks"][1]["facts"]["error"]]["type"] == "Permanent"
