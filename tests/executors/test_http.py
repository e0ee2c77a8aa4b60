import asyncio
import gzip
import sys
import threading
import time
from email.utils import formatdate

import pytest

from callsheet.config import Config
from callsheet.errors import Permanent, Transient, Unknown
from callsheet.executors.context import Context
from callsheet.executors.http import HttpExecutor
from callsheet.flow.values import decode
from tests.support.commands import command
from tests.support.scripted_server import DROP, HANG, Reply, ScriptedServer, refusing_url

PERSON = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
async def call(server):
    crm = {"base_url": f"{server.url}/v1", "headers": {"Authorization": "Bearer top-secret"}, "max_response_bytes": 999}
    executor = HttpExecutor(Config.parse({"resources": {"crm": crm}}))

    async def call(method="GET", path="/people", args=None, **fields):
        inputs = {"method": method, "path": path, **(args or {})}
        call.command = command("http", "crm", inputs, idempotent=method == "GET", **fields)
        return await executor.execute(call.command, Context(call.command))

    yield call
    await executor.close()


async def call_with(resources):
    executor = HttpExecutor(Config.parse({"resources": resources}))
    sent = command("http", "crm", {"method": "POST", "path": "/"})
    try:
        return await executor.execute(sent, Context(sent))
    finally:
        await executor.close()


async def test_the_request_and_the_declared_output(server, call):
    server.then({"name": "林", "undeclared": 1})
    query = {"q": "a&b=c", "tag": [1, True], "absent": None}
    outcome = await call("POST", "/people?v=2", {"query": query, "json": {"n": 2**70}}, returns=PERSON)
    assert (outcome.status, decode(outcome.output)) == ("succeeded", {"name": "林"})
    [request] = server.requests
    assert (request.path, request.json) == ("/v1/people?v=2&q=a%26b%3Dc&tag=1&tag=true", {"n": 2**70})
    assert request.headers["Idempotency-Key"] == call.command.request_id
    assert request.headers["traceparent"] == call.command.traceparent
    assert request.headers["Authorization"] == "Bearer top-secret"


@pytest.mark.parametrize(
    ("reply", "status", "output"),
    [
        (Reply(status=204), "succeeded", None),
        (Reply(b"123"), "succeeded", "123"),
        (Reply("你好".encode("gbk"), headers={"Content-Type": "text/plain; charset=gbk"}), "succeeded", "你好"),
        (Reply(b"[1]", headers={"Content-Type": "application/vnd.api+json; charset=utf-8"}), "succeeded", [1]),
        (Reply({"echo": "top-secret"}), "succeeded", {"echo": "***"}),
        (Reply(b"{oops", headers=JSON), "invalid", "{oops"),
        (Reply(b"\xff\xfe"), "invalid", None),
        (Reply(b"[NaN]", headers=JSON), "invalid", None),
    ],
)
async def test_bodies(server, call, reply, status, output):
    server.then(reply)
    outcome = await call()
    assert (outcome.status, decode(outcome.output or "null")) == (status, output)


async def test_a_broken_contract_keeps_the_output(server, call):
    server.then({"name": 3})
    outcome = await call(returns=PERSON)
    assert (outcome.status, decode(outcome.output)) == ("invalid", {"name": 3})
    assert "name" in outcome.error["message"]


@pytest.mark.parametrize(
    ("code", "status"), [(400, "permanent"), (404, "permanent"), (429, "transient"), (500, "unknown"), (503, "unknown")]
)
async def test_an_error_status_is_classified_and_not_retried(server, call, code, status):
    server.then(Reply({"why": "bad token top-secret"}, code))
    outcome = await call("POST")
    assert (outcome.status, len(server.requests)) == (status, 1)
    assert f"POST /v1/people on 'crm' answered {code}" in outcome.error["message"]
    assert "bad token ***" in outcome.error["message"]


async def test_an_error_status_counts_even_if_its_body_is_cut(server, call):
    server.then(Reply(b"slow", 429, {"Content-Length": 99}))
    assert (await call("POST")).status == "transient"


@pytest.mark.parametrize(("header", "wait"), [("7", 7), ("-1", 0), ("soon", None), ("nan", None), ("1e12", 86400)])
async def test_retry_after_in_seconds(server, call, header, wait):
    server.then(Reply(status=429, headers={"Retry-After": header}))
    assert (await call()).retry_after == wait


async def test_retry_after_as_a_date(server, call):
    server.then(Reply(status=503, headers={"Retry-After": formatdate(time.time() + 600, usegmt=True)}))
    assert 500 < (await call()).retry_after <= 600


async def test_no_connection_is_transient():
    with refusing_url() as url, pytest.raises(Transient, match="could not connect"):
        await call_with({"crm": {"base_url": url}})


@pytest.mark.parametrize("reply", [DROP, Reply(b"half", headers={"Content-Length": 99})])
async def test_a_lost_reply_is_unknown(server, call, reply):
    server.then(reply)
    with pytest.raises(Unknown, match="lost its reply"):
        await call("POST")
    assert len(server.requests) == 1


async def test_a_timeout_is_unknown(server, call):
    server.then(HANG)
    with pytest.raises(Unknown, match="no complete reply"):
        await call("POST", timeout=0.5)


@pytest.mark.parametrize(
    "path", ["../admin", "/a/%2e%2e/%2E%2E/b", "/a/..%2Fb", "/..\\b", "/..;/b", "//{host}/", "{url}"]
)
async def test_a_path_cannot_leave_the_base_url(server, call, path):
    with pytest.raises(Permanent, match="leaves the base_url"):
        await call(path=path.format(url=server.url, host=server.url.removeprefix("http://")))
    assert not server.requests


async def test_an_encoded_path_is_sent_as_it_is(server, call):
    server.then({})
    await call(path="/people/a%2Fb%3F..c")
    assert server.requests[0].path == "/v1/people/a%2Fb%3F..c"


@pytest.mark.parametrize(("method", "code"), [("GET", 302), ("POST", 307)])
async def test_a_redirect_below_the_base_url_is_followed(server, call, method, code):
    server.then(Reply(status=code, headers={"Location": "/v1/people/"}), [1])
    assert (await call(method)).output == b"[1]"
    assert [request.method for request in server.requests] == [method, method]


async def test_other_redirects_are_not_followed(server, call):
    with ScriptedServer() as other:
        for location in (f"{other.url}/v1/people", "/v1-admin"):
            server.then(Reply(status=302, headers={"Location": location}))
            with pytest.raises(Permanent, match="not followed"):
                await call()
        assert (len(server.requests), other.requests) == (2, [])


async def test_a_redirect_after_a_write_is_unknown(server, call):
    server.then(Reply(status=303, headers={"Location": "/v1/people/1"}))
    with pytest.raises(Unknown, match="303"):
        await call("POST")


async def test_a_redirect_loop_ends(server, call):
    server.default = Reply(status=302, headers={"Location": "/v1/people"})
    with pytest.raises(Permanent):
        await call()
    assert len(server.requests) == 6


@pytest.mark.parametrize(("method", "failure"), [("GET", Permanent), ("POST", Unknown)])
@pytest.mark.parametrize(
    "reply", [Reply(b"x" * 1000), Reply(gzip.compress(b"x" * 9999), headers={"Content-Encoding": "gzip"})]
)
async def test_the_body_is_bounded(server, call, method, failure, reply):
    server.then(reply)
    with pytest.raises(failure, match="max_response_bytes"):
        await call(method)


async def test_cookies_do_not_pass_between_calls(server, call):
    server.then(Reply({}, headers={"Set-Cookie": "user=first"}), {})
    await call()
    await call()
    assert "Cookie" not in server.requests[1].headers


async def test_calls_do_not_queue_for_a_connection(server, call):
    together = threading.Barrier(120, timeout=60)  # httpx's own limit is 100
    server.default = lambda request: together.wait()
    outcomes = await asyncio.gather(*(call(timeout=60) for _ in range(120)))
    assert {decode(outcome.output) for outcome in outcomes} == set(range(120))


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"crn": {}}, "No resource 'crm' is configured. Did you mean 'crn'"),
        ({"crm": {}}, "has no base_url"),
        ({"crm": {"base_url": "crm"}}, "must be an http"),
        ({"crm": {"base_url": "env:NO_SUCH_URL"}}, "NO_SUCH_URL, which is not set"),
        ({"crm": {"base_url": "env:NO_SUCH_URL", "headers": {"A": "one\ntwo"}}}, "headers.A is not a valid header"),
    ],
)
async def test_a_bad_resource_fails_for_good(resources, message):
    with pytest.raises(Permanent, match=message):
        await call_with(resources)


async def test_the_missing_extra_is_named(call, monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx", None)
    with pytest.raises(Permanent, match="the 'http' extra"):
        await call()
