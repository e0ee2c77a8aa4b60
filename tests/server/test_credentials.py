import asyncio
import time

import pytest
from fastapi import FastAPI

import callsheet as cs
from callsheet.config import Config
from callsheet.server.access import Principal
from callsheet.store import people
from tests.server.rig import served

START = {"flow": "echo"}


async def status_as(server, token):
    return (await server.http.get("/api/me", headers={"Authorization": f"Bearer {token}"})).status_code


async def test_users_groups_and_tokens(any_server):
    server = any_server
    await server.call("PUT", "/api/users/ann", {"roles": ["approver"], "addresses": {"email": "a@example.com"}})
    await server.call("PUT", "/api/groups/leads", {"members": ["ann"]})
    ann = (await server.call("PUT", "/api/users/ann", {"addresses": {"slack": "U1"}})).json()
    assert (ann["roles"], ann["groups"], list(ann["addresses"])) == (["approver"], ["leads"], ["email", "slack"])
    for path, body, status in [
        ("users/leads", {}, 409),
        ("groups/ann", {"members": ["ann"]}, 409),
        ("users/bob", {"addresses": {"slack": "U1"}}, 409),
        ("users/bob", {"roles": ["root"]}, 422),
        ("groups/new", {"members": ["nobody"]}, 404),
    ]:
        assert (await server.call("PUT", f"/api/{path}", body)).status_code == status
    token = (await server.post("/api/tokens", {"user": "ann"})).json()["token"]
    assert await status_as(server, token) == 200
    assert token not in str(
        await server.engine.runtime.transact(lambda db: db.query("select * from credentials"), write=False)
    )
    assert token not in str(await server.get("/api/tokens"))
    await server.call("DELETE", "/api/users/ann")
    await server.call("PUT", "/api/users/ann", {"roles": ["admin"]})
    assert await status_as(server, token) == 401
    assert await server.get("/api/groups") == {"groups": {}}


async def test_a_revocation_elsewhere_is_seen_within_the_cache_time(server, monkeypatch):
    token = server.tokens["viewer"]
    assert await status_as(server, token.token) == 200
    async with cs.Engine(server.engine.db, worker=False, config=Config()) as other:
        await other.people.revoke(token.id)
        assert await other.people.signing_secret() == await server.engine.people.signing_secret()
    monkeypatch.setattr("callsheet.server.door.time", type("Later", (), {"monotonic": lambda: time.monotonic() + 1}))
    assert await status_as(server, token.token) == 401


async def test_requests_share_one_read_of_a_token(server, monkeypatch):
    reads, read = [], people.credential_by_hash
    monkeypatch.setattr("callsheet.server.door.CACHE_SECONDS", 60)
    monkeypatch.setattr(people, "credential_by_hash", lambda *args: reads.append(1) or read(*args))
    await asyncio.gather(*(server.get("/api/me") for _ in range(20)))
    assert len(reads) == 1


async def test_a_login_link_works_once(any_server):
    server = any_server
    link = (await server.post("/api/users/viewer/login")).json()["link"]
    assert await status_as(server, link.partition("=")[2]) == 401
    await server.http.head(link)
    replies = await asyncio.gather(*(server.http.get(link) for _ in range(4)))
    (won,) = [reply for reply in replies if reply.status_code != 401]
    assert "HttpOnly" in won.headers["set-cookie"] and "SameSite=lax" in won.headers["set-cookie"]
    assert (await server.get("/api/me", user=None))["name"] == "viewer"
    cookies = dict(server.http.cookies)
    await server.call("DELETE", "/api/session", user=None)
    server.http.cookies.update(cookies)
    assert (await server.http.get("/api/me")).status_code == 401


async def test_credentials_expire(server):
    login = await server.engine.people.add_login("viewer")
    token = await server.engine.people.add_token("viewer", lifetime=600)
    server.engine.runtime.clock = lambda: time.time() + 901
    assert (await server.http.get(login.link(server.url))).status_code == await status_as(server, token.token) == 401


async def test_a_session_ends_with_its_token(server):
    await server.post("/api/session", user="operator")
    assert (await server.get("/api/me", user=None))["via"] == "session"
    await server.call("DELETE", f"/api/tokens/{server.tokens['operator'].id}")
    assert (await server.http.get("/api/me")).status_code == 401


async def test_a_session_writes_only_from_its_own_origin(server):
    await server.post("/api/session", user="operator")
    for headers, status in [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://127.0.0.1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": server.url}, 201),
        ({"Sec-Fetch-Site": "same-origin"}, 201),
    ]:
        assert (await server.post("/api/runs", START, user=None, headers=headers)).status_code == status
    assert len(await server.engine.runs()) == 2


async def test_only_known_host_names_are_served(server):
    for host, status in {"localhost:1": 200, "[::1]:1": 200, "other.example": 421, "127.0.0.1.example": 421}.items():
        assert (await server.call("GET", "/api/me", headers={"Host": host})).status_code == status


@pytest.mark.parametrize(
    ("url", "host", "status"),
    [
        ("https://Sheet.example.com:8443/flows/", "sheet.example.com:8443", 200),
        ("https://审批.example", "xn--tbt22n.example", 200),
        ("env:CALLSHEET_TEST_UNSET", "sheet.example.com", 421),
    ],
)
async def test_the_host_of_the_public_url_is_served(sqlite_url, url, host, status):
    async with served(sqlite_url, config=cs.Config.parse({"public_url": url})) as server:
        for name, expected in {host: status, "other.example": 421, "localhost": 200}.items():
            assert (await server.call("GET", "/api/me", headers={"Host": name})).status_code == expected


def host_login(request):
    name = request.cookies.get("who")
    return Principal(name, ["operator"]) if name == "staff" else name


async def async_host_login(request):
    return host_login(request)


@pytest.mark.parametrize("identify", [host_login, async_host_login])
async def test_mounted_under_a_prefix_with_the_hosts_login(sqlite_url, identify):
    def build(engine):
        host, inner = FastAPI(), engine.asgi(identify=identify)
        host.mount("/ops/flows", inner)
        host.state.feeds = inner.state.feeds
        return host

    async with served(sqlite_url, build=build) as server:

        async def start(who, **headers):
            headers |= {"Cookie": f"who={who}"} if who else {}
            return (
                await server.post("/ops/flows/api/runs", START | {"id": "a/b"}, user=None, headers=headers)
            ).status_code

        assert [await start(who) for who in (None, "stranger", "viewer", "operator", "staff")] == [
            401,
            403,
            403,
            201,
            201,
        ]
        assert await start("staff", Origin="http://other.example") == 403
        assert (await server.get("/ops/flows/api/runs/a%2Fb"))["id"] == "a/b"
        assert (await server.get("/ops/flows/openapi.json"))["servers"] == [{"url": "/ops/flows"}]
        reply = await server.http.get((await server.post("/ops/flows/api/users/admin/login")).json()["link"])
        assert "Path=/ops/flows" in reply.headers["set-cookie"] and reply.next_request.url.path == "/ops/flows/"
