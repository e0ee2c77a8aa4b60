"""A real MCP server on loopback, behind a gateway that refuses or drops the requests that a test names."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import pytest
import uvicorn
from mcp import types
from mcp.server import Server
from mcp.shared.exceptions import MCPError
from msgspec import structs
from starlette.responses import Response

import callsheet as cs
from callsheet.adapters.mcp_sessions import Sessions
from callsheet.adapters.mcp_tools import McpTool
from tests.adapters.frameworks import outcome

CARD = {"properties": {"card": {"type": "string"}}, "required": ["card"]}
IBAN = {"properties": {"iban": {"type": "string"}}, "required": ["iban"]}
AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}}}
SCHEMAS = {
    "pay": {"type": "object", "properties": {"to": {"type": "string"}}},
    "one_of": AMOUNT | {"oneOf": [CARD, IBAN]},
    "only_one_of": {"type": "object", "oneOf": [AMOUNT | {"allOf": [CARD]}, {"allOf": [AMOUNT, IBAN]}]},
    "by_reference": AMOUNT | {"anyOf": [{"$ref": "#/$defs/card"}, IBAN], "$defs": {"card": CARD}},
    "conditional": AMOUNT | {"if": {"properties": {"amount": {"maximum": 9}}}, "then": CARD, "else": IBAN},
    "open": AMOUNT | {"oneOf": [CARD | {"additionalProperties": True}, IBAN]},
}


class Bank:
    """`faults` has, by method, what the next requests get in place of the server: a status, or "drop"."""

    def __init__(self, has_sessions):
        self.paid, self.faults, self.opened = [], {}, 0
        self.entered, self.released = asyncio.Event(), asyncio.Event()
        self._has_sessions = has_sessions
        self.app = Server("bank", on_list_tools=self._list, on_call_tool=self._call).streamable_http_app()

    async def _list(self, *_):
        return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=each) for name, each in SCHEMAS.items()])

    async def _call(self, _, params):
        self.paid.append(to := params.arguments.get("to", params.arguments))
        if to == "slow":
            self.entered.set()
            await self.released.wait()
        if to == "invalid":
            raise MCPError(types.INVALID_PARAMS, "no receipt")
        if to == "twice":
            self.faults["tools/call"] = [429]
            return types.InputRequiredResult(request_state="again")
        return types.CallToolResult(content=[types.TextContent(text="x" * 2**21 if to == "long" else "paid")])

    async def __call__(self, scope, receive, send):
        if scope.get("method") != "POST":
            await self.app(scope, receive, send)
            return
        first = [await receive()]
        while first[-1].get("more_body"):
            first.append(await receive())
        method = json.loads(b"".join(each["body"] for each in first)).get("method")
        self.opened += method == "server/discover"

        async def again():
            return first.pop(0) if first else await receive()

        fault = self.faults[method].pop(0) if self.faults.get(method) else None
        if method == "server/discover" and self._has_sessions:  # as a server from before that method
            fault = 400
        if fault == "expire":
            headers = [(key, b"0" * 32 if key == b"mcp-session-id" else value) for key, value in scope["headers"]]
            await self.app(scope | {"headers": headers}, again, send)
        elif fault == "drop":
            [connection] = [each for each in self.server.server_state.connections if each.client == scope["client"]]
            connection.transport.abort()
            await receive()
        else:
            await (Response(None, fault, {"Retry-After": "7"}) if fault else self.app)(scope, again, send)


@asynccontextmanager
async def serving(has_sessions):
    bank, sessions = Bank(has_sessions), Sessions({})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        bank.server = uvicorn.Server(uvicorn.Config(bank, log_config=None, interface="asgi3"))
        bank.config = cs.Config.parse({"mcp": {"bank": {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}}})
        bank.address = listener.getsockname()
        served = asyncio.create_task(bank.server._serve([listener]))
        try:
            bank.tools = await asyncio.to_thread(cs.mcp_tools, "bank", bank.config)
            bank.pay, bank.opened = bank.tools["pay"].using(sessions).fn, 0
            yield bank
        finally:
            bank.released.set()
            await sessions.close()
            bank.server.should_exit = True
            await served


@pytest.fixture(params=["sessions", "stateless"])
async def bank(request):
    async with serving(request.param == "sessions") as bank:
        yield bank


async def test_a_fault_is_only_its_own_calls(bank):
    slow = asyncio.create_task(bank.pay(to="slow"))
    await bank.entered.wait()
    for method, fault, meaning in [
        ("tools/list", 429, cs.Transient),
        ("tools/call", 429, cs.Transient),
        ("tools/list", "drop", cs.Transient),
        ("tools/call", "drop", cs.Unknown),
        ("tools/list", 401, cs.Permanent),
        ("tools/call", 401, cs.Permanent),
        ("tools/call", 403, cs.Permanent),
        ("tools/list", 503, cs.Transient),
        ("tools/call", 503, cs.Unknown),
        ("tools/call", 400, cs.Unknown),
    ]:
        bank.faults[method] = [fault]
        with pytest.raises(meaning) as raised:
            await bank.pay(to="refused")
        if fault == 429:
            assert (raised.value.retry_after, bank.opened) == (7, 1)
    assert await bank.pay(to="later") == "paid"
    bank.released.set()
    assert (await slow, bank.paid) == ("paid", ["slow", "later"])


@pytest.mark.parametrize("fault", ["drop", 401])
async def test_the_first_call_on_a_session_may_be_the_one_that_fails(bank, fault):
    bank.faults["tools/call"] = [fault]
    with pytest.raises((cs.Unknown, cs.Permanent)):
        await bank.pay(to="refused")
    assert (len(await bank.pay(to="long")), bank.opened) == (2**21, 2)


@pytest.mark.parametrize(("status", "meaning"), [(401, cs.Permanent), (429, cs.Transient)])
async def test_a_session_that_is_refused(bank, status, meaning):
    bank.faults = {"server/discover": [status], "initialize": [status]}
    with pytest.raises(meaning, match=f"refused the request .HTTP {status}"):
        await bank.pay(to="refused")
    assert await bank.pay(to="later") == "paid"


@pytest.mark.parametrize("method", ["tools/list", "tools/call"])
async def test_an_expired_session_is_opened_again(method, sqlite_url):
    async with serving(has_sessions=True) as bank:

        @cs.flow
        def pays():
            return bank.tools["pay"](to="ann")

        bank.faults[method] = ["expire"]
        view = await outcome(sqlite_url, pays, {})
    assert (view.output, bank.paid, bank.opened) == ("paid", ["ann"], 2)


async def test_a_call_that_found_no_server_was_not_made():
    sessions = Sessions({})
    async with serving(has_sessions=False) as bank:
        settings = structs.replace(bank.config.mcp["bank"], idempotent=("pay",))  # so that it is sent with no check
        pay = McpTool("bank", settings, types.Tool(name="pay", input_schema=SCHEMAS["pay"])).using(sessions).fn
        assert await pay(to="ann") == "paid"
    with socket.socket() as held:  # so that nothing else takes the port
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(bank.address)
        with pytest.raises(cs.Transient, match="could not be reached"):
            await pay(to="bob")
    await sessions.close()


@pytest.mark.parametrize("to", ["invalid", "twice"])
async def test_a_refusal_after_the_tool_ran_is_doubt(to):
    async with serving(has_sessions=False) as bank:
        with pytest.raises(cs.Unknown):
            await bank.pay(to=to)
    assert bank.paid == [to]


async def test_arguments_that_only_a_branch_declares(sqlite_url):
    async def run(name, arguments):
        @cs.flow
        def pays():
            return bank.tools[name](**arguments)

        async with cs.Engine(sqlite_url, config=bank.config) as engine:
            return await (await engine.start(pays, {})).result()

    async with serving(has_sessions=False) as bank:
        good = [{"amount": 5, "card": "4242"}, {"amount": 50, "iban": "DE89"}]
        for name in list(SCHEMAS)[1:]:
            assert [await run(name, arguments) for arguments in good] == ["paid", "paid"]
            for bad in ({"amount": 5}, {"amount": 5, "card": 4242}, {"amonut": 5, "card": "4242"})[
                : 3 - (name == "open")
            ]:
                with pytest.raises((cs.FlowError, cs.RunFailed)):
                    await run(name, bad)
        assert bank.paid == good * 5
        assert await run("open", {"card": "4242", "note": "anything"}) == "paid"
