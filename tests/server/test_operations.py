"""An operation is defined once: its role, its route and its types all follow from that."""

import inspect
from dataclasses import dataclass

import pytest

import callsheet as cs
from callsheet.operations.access import Caller, Forbidden, Principal
from callsheet.operations.definition import Limit, definition_of, operation
from callsheet.operations.entry import Group, Operations
from callsheet.operations.flows import Flows
from callsheet.operations.overview import Overview
from callsheet.operations.pages import Pages
from callsheet.reading.views import View
from callsheet.server.api.generated import routes_of
from tests.server.rig import served
from tests.server.spec import spec


@dataclass(frozen=True, slots=True)
class Cleared(View):
    runs: list[str]
    by: str | None
    time: float


class Tidying(Group):
    @operation("operator", "POST /flows/{flow}/clear")
    async def clear(self, flow: str, limit: Limit = 10, *, user: str | None = None) -> Cleared:
        """Cancels a flow's waiting runs."""
        found = await self.operations.runs(flow, "BLOCKED", limit)
        for each in found:
            await self.operations.run(each.id).cancel(user=user)
        return Cleared([each.id for each in found], user, 0.0)


def with_tidying(engine):
    app = engine.asgi()
    app.include_router(routes_of(Tidying, Tidying))
    return app


async def test_one_definition_gives_a_method_a_route_a_role_and_its_types(sqlite_url):
    async with served(sqlite_url, build=with_tidying) as server:
        await server.settled("waits")
        path = "/api/flows/waits/clear"
        assert (await server.post(path, user="viewer")).status_code == 403
        assert (await server.post(path, {"limit": 0})).status_code == 422
        assert (await server.post(path, {"user": "someone"})).status_code == 422
        reply = await server.post(path, user="operator")
        assert reply.json() == {"runs": ["r"], "by": "operator", "time": "1970-01-01T00:00:00.000+00:00"}
        assert await server.engine.run("r").wait() == "CANCELLED"
        assert await Tidying(server.engine).clear("waits") == Cleared([], None, 0.0)
        document = server.app.openapi()
    described = document["paths"]["/api/flows/{flow}/clear"]["post"]
    assert (described["x-needs"], described["description"]) == ("operator", "Cancels a flow's waiting runs.")
    assert described["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].endswith("/Cleared")
    assert document["components"]["schemas"]["Cleared"]["properties"]["time"]["format"] == "date-time"


async def test_a_caller_is_held_to_their_role_and_name_with_no_server(server):
    await server.settled("waits")
    viewer, operator = (server.engine.acting_for(Caller(Principal(role, [role]))) for role in ("viewer", "operator"))
    with pytest.raises(Forbidden, match="needs the role 'operator'"):
        await (await viewer.find("r")).cancel()
    with pytest.raises(Forbidden, match="needs the role 'admin'"):
        await operator.people.add_token("admin")
    await operator.run("r").pause(user="someone else")
    assert [event.actor for event in await viewer.run("r").events() if event.type == "pause"] == ["operator"]


@pytest.mark.parametrize("owner", [Operations, cs.RunHandle, Pages, Flows, Overview])
def test_each_command_and_query_says_who_may_use_it(owner):
    public = {name: member for name, member in vars(owner).items() if not name.startswith("_")}
    assert [name for name, it in public.items() if inspect.iscoroutinefunction(it) and not definition_of(it)] == []


def test_each_route_has_a_name_of_its_own_and_a_typed_reply():
    operations = [each for methods in spec()["paths"].values() for each in methods.values()]
    assert len({each["operationId"] for each in operations}) == len(operations)
    for each in operations:
        replies = [reply for status, reply in each["responses"].items() if status in ("200", "201")]
        assert replies or "204" in each["responses"]
        assert all("$ref" in it["schema"] for reply in replies for it in reply["content"].values()), each["operationId"]


@pytest.mark.parametrize(("route", "name"), [("task", "path"), ("items", "path"), ("approval", "task")])
async def test_a_parameter_with_no_default_is_required(server, route, name):
    await server.settled("waits")
    reply = await server.call("GET", f"/api/runs/r/{route}")
    assert (reply.status_code, reply.json()) == (422, {"detail": f"query.{name}: Field required."})
    described = server.app.openapi()["paths"][f"/api/runs/{{run}}/{route}"]["get"]["parameters"]
    assert {each["name"] for each in described if each["required"]} == {"run", name}
