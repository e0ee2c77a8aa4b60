import asyncio
import base64
import hashlib
import hmac
import json
import time

import httpx
import pytest

from callsheet.config import ConfigError
from callsheet.triggers.webhook import REMEMBERED_SECONDS
from tests.support.flows import Clock, flow
from tests.triggers.rig import prune_all, run_ids

KEYS = {"orders": b"o" * 32, "paid": b"p" * 32}
ORDER = flow(
    ["${first}", "${second}"],
    name="order",
    top={"input": {"order": "int"}},
    first={"wait": "paid", "returns": "int"},
    second={"wait": "paid", "returns": "int", "after": ["first"]},
)


def secret(key):
    return "whsec_" + base64.b64encode(key).decode()


def tables(**orders):
    paid = {"secret": secret(KEYS["paid"]), "signal": "paid", "run": "order-${body.order}", "data": "${body.amount}"}
    return {"webhooks": {"orders": {"secret": secret(KEYS["orders"]), "flow": "order"} | orders, "paid": paid}}


def signed(key, id, body, age=0):
    """From the standard's text, and not with the library that verifies it."""
    stamp = str(int(time.time() - age))
    mac = hmac.digest(key, f"{id}.{stamp}.".encode() + body, hashlib.sha256)
    return {"webhook-id": id, "webhook-timestamp": stamp, "webhook-signature": f"v1,{base64.b64encode(mac).decode()}"}


class Sender:
    def __init__(self, engine):
        self.engine = engine
        self.http = httpx.AsyncClient(transport=httpx.ASGITransport(engine.asgi()), base_url="http://localhost")

    async def send(self, name, id, message):
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        return await self.http.post(f"/webhooks/{name}", content=body, headers=signed(KEYS[name], id, body))

    async def outcome(self, name, id, message):
        return (await self.send(name, id, message)).raise_for_status().json()["outcome"]


@pytest.fixture
def sender(open_engine):
    async def enter(db, clock=time.time, **orders):
        return Sender(await open_engine(db, [ORDER], tables(**orders), clock=clock))

    return enter


async def test_messages_start_and_signal_a_run_once_each(db, sender):
    servers = [await sender(db, run="order-${body.order}") for _ in range(2)]
    for name, id, message, done in [
        ("orders", "m1", {"order": 7}, "started"),
        ("paid", "m1", {"order": 7, "amount": 10}, "signalled"),
        ("paid", "m2", {"order": 7, "amount": 20}, "signalled"),
    ]:
        outcomes = await asyncio.gather(*(each.outcome(name, id, message) for each in servers * 2))
        assert sorted(outcomes) == ["duplicate"] * 3 + [done]
    assert await servers[0].engine.run("order-7").result() == [10, 20]
    assert await servers[0].outcome("paid", "m2", {"order": 7, "amount": 20}) == "duplicate"
    assert await servers[0].outcome("orders", "m3", {"order": 7}) == "duplicate"
    assert await run_ids(servers[0].engine) == ["order-7"]


async def test_a_message_is_remembered_after_its_run_is_pruned(db, sender):
    server = await sender(db, clock := Clock())
    run = (await server.send("orders", "m1", {"order": 7})).json()["run"]
    await server.engine.run(run).wait()
    await prune_all(server.engine)
    assert (await server.send("orders", "m1", {"order": 8})).json() == {"outcome": "duplicate", "run": run}
    assert await run_ids(server.engine) == []
    clock.skip(REMEMBERED_SECONDS + 1)
    assert await server.outcome("orders", "m2", {"order": 9}) == "started"
    assert await server.engine.runtime.transact(
        lambda db: db.query("select id from webhook_messages"), write=False
    ) == [("m2",)]


async def test_forged_and_stale_messages_change_nothing(sqlite_url, sender):
    server, body, key = await sender(sqlite_url), b'{"order": 7}', KEYS["orders"]
    good = signed(key, "m1", body)
    for headers in [
        {},
        signed(KEYS["paid"], "m1", body),
        signed(key, "m1", b'{"order": 8}'),
        signed(key, "m1", body, age=400),
        signed(key, "m1", body, age=-400),
        good | {"webhook-id": "m2"},
        good | {"webhook-timestamp": "nan"},
        good | {"webhook-signature": b"v1,\xff"},
    ]:
        assert (await server.http.post("/webhooks/orders", content=body, headers=headers)).status_code == 401
    assert (await server.http.post("/webhooks/other", content=body, headers=good)).status_code == 404
    assert await run_ids(server.engine) == []
    rotating = good | {"webhook-signature": f"v1,b2xk {good['webhook-signature']}"}
    assert (await server.http.post("/webhooks/orders", content=body, headers=rotating)).json()["outcome"] == "started"


async def test_a_refused_message_can_be_sent_again(sqlite_url, sender):
    server = await sender(sqlite_url, run="order-${body.order}")
    assert (await server.send("paid", "m1", {"order": 7, "amount": 1})).status_code == 404
    for message, status in [(b"{", 400), (b"NaN", 400), ({"order": "x"}, 422), ({}, 422)]:
        assert (await server.send("orders", "m1", message)).status_code == status
    assert await server.outcome("orders", "m1", {"order": 7}) == "started"
    assert (await server.send("paid", "m1", {"order": 7, "amount": "x"})).status_code == 422
    assert await server.outcome("paid", "m1", {"order": 7, "amount": 1}) == "signalled"


async def test_when_picks_messages_and_input_reshapes_them(sqlite_url, sender):
    server = await sender(sqlite_url, when="${body.type == 'new'}", input={"order": "${body.data.id}"})
    assert await server.outcome("orders", "m1", {"type": "other"}) == "ignored"
    assert await server.outcome("orders", "m2", {"type": "new", "data": {"id": 3}}) == "started"
    [id] = await run_ids(server.engine)
    assert (await server.engine.run(id).show()).input == {"order": 3}


async def test_a_large_body_is_refused_before_it_is_all_read(sqlite_url, sender):
    server, sent = await sender(sqlite_url, max_bytes=100), []

    async def chunks():
        for number in range(1000):
            sent.append(number)
            yield b" " * 60

    assert (await server.send("orders", "m1", b'{"order": 7}' + b" " * 100)).status_code == 413
    assert (await server.http.post("/webhooks/orders", content=chunks())).status_code == 413
    assert (sent, await run_ids(server.engine)) == ([0, 1], [])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"secret": "password"}, "at least 24 random bytes"),
        ({"secret": secret(KEYS["paid"])}, "Give each its own"),
        ({"secret": "env:CALLSHEET_TEST_UNSET"}, "is not set"),
        ({"signal": "paid"}, "either flow"),
        ({"data": 1}, "Use input"),
        ({"input": {"order": "text"}}, "does not fit flow 'order'"),
        ({"run": "${bdy.id}"}, "Did you mean 'body'"),
    ],
)
async def test_a_bad_webhook_stops_the_server_from_starting(sqlite_url, sender, keys, words):
    with pytest.raises(ConfigError, match=words):
        await sender(sqlite_url, **keys)


async def test_a_decimal_in_a_message_keeps_its_digits(sqlite_url, open_engine):
    digits, top = "1.000000000000000001", {"input": {"order": "int", "amount": "Decimal", "rate": "float"}}
    order = flow(
        "${[input.amount, input.rate, paid]}", name="order", top=top, paid={"wait": "paid", "returns": "Decimal"}
    )
    server = Sender(await open_engine(sqlite_url, [order], tables(run="order-${body.order}", when="${body.rate < 1}")))
    for name in ("orders", "paid"):
        await server.outcome(name, "m1", f'{{"order": 7, "amount": {digits}, "rate": 0.50}}'.encode())
    assert await server.engine.run("order-7").result() == [digits, 0.5, digits]
