import asyncio

import pytest


@pytest.fixture
async def asked(server):
    for name in "ann", "bob", "eve":
        await server.add_user(name, "approver")
    await server.call("PUT", "/api/groups/leads", {"members": ["ann", "bob"]})
    await server.settled("review", {"text": "hi", "who": ["leads"], "private": "SECRET"})
    return server


def decide(server, user, action, run="r", **more):
    return server.post(f"/api/runs/{run}/{action}", {"task": "check", **more}, user=user)


async def test_an_approver_sees_only_what_was_put_before_them(asked):
    (mine,) = (await asked.get("/api/inbox", user="ann"))["approvals"]
    assert mine["show"] == "hi" and "SECRET" not in str(mine)
    assert await asked.get("/api/runs/r/approval", user="ann", task="check") == mine
    assert (await asked.get("/api/inbox", user="eve"))["approvals"] == []
    replies = [await decide(asked, "eve", action, run) for action in ("approve", "nudge") for run in ("r", "absent")]
    replies.append(await asked.call("GET", "/api/runs/r/approval?task=check", user="eve"))
    assert len({(reply.status_code, reply.text) for reply in replies}) == 1 and replies[0].status_code == 404
    assert "SECRET" not in (await decide(asked, "ann", "approve")).text


async def test_who_decides_comes_from_the_credential(asked):
    named = await asked.post("/api/runs/r/approve", {"task": "check", "user": "ann"})
    assert named.status_code == 422
    assert (await decide(asked, "admin", "approve")).status_code == 409
    await decide(asked, "bob", "approve", value="edited")
    assert await asked.engine.run("r").result() == {"approved": True, "by": ["bob"], "comment": None, "value": "edited"}


async def test_of_two_at_once_the_loser_is_told_who_won(asked):
    replies = await asyncio.gather(decide(asked, "ann", "approve"), decide(asked, "bob", "approve"))
    won, lost = sorted(replies, key=lambda reply: reply.status_code)
    assert (won.status_code, lost.status_code) == (200, 409)
    assert won.json()["by"] in lost.json()["detail"]


async def test_send_back_transfer_and_add_signer_leave_an_audit_trail(asked):
    assert (await decide(asked, "ann", "send-back", to="draft", comment="again")).status_code == 200
    await asked.engine.run("r").settled()
    assert (await decide(asked, "bob", "approve", round=1)).status_code == 409
    assert "not a user who can approve" in (await decide(asked, "ann", "transfer", to="eev", round=2)).text
    for user, action, more in [
        ("ann", "transfer", {"to": "eve"}),
        ("eve", "add-signer", {"to": "approver", "position": "after"}),
        ("eve", "approve", {}),
        ("approver", "approve", {}),
    ]:
        reply = await decide(asked, user, action, round=2, **more)
        assert reply.status_code == 200, reply.text
    assert (await asked.engine.run("r").result())["value"] == "again"
    records, cursor = [], {}
    while cursor.get("cursor", "") is not None:
        page = await asked.get("/api/audit", run="r", limit=2, **cursor)
        records, cursor = records + page["records"], {"cursor": page["next"]}
    assert [(each["actor"], each["action"]) for each in records if each["channel"] == "api"] == [
        ("ann", "send_back"),
        ("ann", "transfer"),
        ("eve", "add_signer"),
        ("eve", "approve"),
        ("approver", "approve"),
    ]


async def test_a_decision_with_an_idempotency_key_is_made_once(asked):
    replies = [
        await asked.post("/api/runs/r/approve", {"task": "check"}, user="ann", headers={"Idempotency-Key": key})
        for key in "aab"
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 409]
    assert len(await asked.engine.audit(actor="ann")) == 1


async def test_an_admin_reassigns_the_seat_of_a_removed_user(asked):
    await asked.call("DELETE", "/api/users/ann")
    assert "not a user who can approve" in (await decide(asked, "admin", "reassign", holder="ann", to="eev")).text
    assert (await decide(asked, "admin", "reassign", holder="ann", to="eve")).status_code == 200
    await decide(asked, "eve", "approve")
    assert (await asked.engine.run("r").result())["by"] == ["eve"]
    (record,) = (await asked.get("/api/audit", actor="admin"))["records"]
    assert (record["action"], record["position"], record["to"]) == ("reassign", "ann", "eve")
