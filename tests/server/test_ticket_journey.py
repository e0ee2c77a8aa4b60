"""The demo's ticket goes through its approval over HTTP, and the server is killed between its stages."""

import json
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from callsheet.demo import SAMPLE_TICKET

RUN = "/api/runs/ticket"
FEEDBACK = "We will never ask you for your PIN."
ROLES = {"desk": "operator", "auditor": "viewer"} | dict.fromkeys(["lead", "deputy", "legal", "manager"], "approver")


class Site:
    """One database and its users' tokens, which outlive each server."""

    def __init__(self, folder, db):
        self._folder, self._db, self._tokens = folder, db, {}

    @contextmanager
    def server(self):
        command = [sys.executable, "-m", "callsheet", "serve", "callsheet.demo:support", "--port", "0", "--json"]
        with subprocess.Popen([*command, "--db", self._db], cwd=self._folder, stdout=subprocess.PIPE) as process:
            try:
                said = json.loads(process.stdout.readline())
                self._tokens.setdefault("admin", said["token"])
                with httpx.Client(base_url=said["url"], trust_env=False, timeout=30) as self._http:
                    yield
            finally:
                process.kill()

    def call(self, user, method, path, status=200, /, **body):
        reply = self._http.request(method, path, json=body or None, headers=self._headers(user))
        assert reply.status_code == status, reply.text
        return reply.json()

    def add_user(self, name, role):
        self.call("admin", "PUT", f"/api/users/{name}", roles=[role])
        self._tokens[name] = self.call("admin", "POST", "/api/tokens", 201, user=name)["token"]

    def inboxes(self):
        approvers = [name for name, role in ROLES.items() if role == "approver"]
        return {name: each for name in approvers for each in self.call(name, "GET", "/api/inbox")["approvals"]}

    def answer(self, user, action, approval, status=200, **more):
        saw = {key: approval[key] for key in ("task", "round", "seen")}
        self.call(user, "POST", f"{RUN}/{action}", status, **saw, **more)

    def await_event(self, task, state, times=1):
        with self._http.stream("GET", f"{RUN}/stream", headers=self._headers("auditor")) as stream:
            for line in stream.iter_lines():
                event = json.loads(line.removeprefix("data:")) if line.startswith("data:") else {}
                times -= (event.get("task"), event.get("to")) == (task, state)
                if not times:
                    return
        pytest.fail(f"The run ended before '{task}' was {state}.")

    def _headers(self, user):
        return {"Authorization": f"Bearer {self._tokens[user]}"}


def test_a_ticket_survives_a_restart_between_its_stages(tmp_path, sqlite_url, monkeypatch):
    outbox = tmp_path / "outbox.jsonl"
    monkeypatch.setenv("CALLSHEET_OUTBOX", str(outbox))
    site = Site(tmp_path, sqlite_url)

    with site.server():
        for name, role in ROLES.items():
            site.add_user(name, role)
        site.call("desk", "POST", "/api/runs", 201, flow="support", input=SAMPLE_TICKET, id="ticket")
        site.await_event("review", "BLOCKED")
        first = site.inboxes()["lead"]
        site.answer("lead", "send-back", first, to="draft", comment=FEEDBACK)

    with site.server():
        site.await_event("review", "BLOCKED", times=2)
        second = site.inboxes()["lead"]
        assert FEEDBACK in second["show"] and FEEDBACK not in first["show"]
        site.answer("lead", "approve", first, 409)
        site.answer("lead", "transfer", second, to="deputy")

    with site.server():
        assert list(site.inboxes()) == ["deputy"]
        site.answer("lead", "approve", second, 404)
        site.answer("deputy", "add-signer", second, to="legal")

    with site.server():
        assert list(site.inboxes()) == ["deputy", "legal"]
        site.answer("deputy", "approve", second)
        assert list(site.inboxes()) == ["legal"]
        site.answer("legal", "approve", second)
        assert list(site.inboxes()) == ["manager"]
        assert not outbox.exists()
        site.answer("manager", "approve", second, 409)  # that was the first level
        third = site.inboxes()["manager"]
        site.answer("manager", "approve", third)
        site.await_event("send", "SUCCEEDED")
        run = site.call("auditor", "GET", RUN)
        records = site.call("auditor", "GET", "/api/audit?run=ticket")["records"]

    assert run["state"] == "SUCCEEDED"
    assert [json.loads(line)["body"] for line in outbox.read_text().splitlines()] == [second["show"]]
    assert [(r["round"], r["level"], r["action"], r["actor"], r["channel"], r["to"]) for r in records] == [
        (1, 1, "ask", None, None, None),
        (1, 1, "send_back", "lead", "api", "draft"),
        (2, 1, "ask", None, None, None),
        (2, 1, "transfer", "lead", "api", "deputy"),
        (2, 1, "add_signer", "deputy", "api", "legal"),
        (2, 1, "approve", "deputy", "api", None),
        (2, 1, "approve", "legal", "api", None),
        (2, 2, "ask", None, None, None),
        (2, 2, "approve", "manager", "api", None),
    ]
    assert records[1]["comment"] == FEEDBACK
    before_them = [first] * 2 + [second] * 5 + [third] * 2
    assert [(r["shown"], r["seen"]) for r in records] == [(a["show"], a["seen"]) for a in before_them]
