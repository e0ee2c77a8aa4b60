"""schemathesis, on the spec that the server gives."""

import asyncio

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

EXAMPLES = 6
KNOWN = {"run": "r", "flow": "greet"}


def fuzz(url, headers):
    schema, tried = schemathesis.openapi.from_url(f"{url}/openapi.json"), set()
    for result in schema.get_all_operations():
        operation = result.ok()

        @seed(1)
        @settings(
            max_examples=EXAMPLES,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(
            operation.as_strategy(GenerationMode.POSITIVE) | operation.as_strategy(GenerationMode.NEGATIVE),
            st.booleans(),
        )
        def check(case, is_known):
            if is_known and case.path_parameters:  # past the 404 that a random name gets
                case.path_parameters = {name: KNOWN.get(name, value) for name, value in case.path_parameters.items()}
            case.call_and_validate(base_url=url, headers=headers, checks=[not_a_server_error])
            tried.add(case.operation.label)

        check()
    return tried


async def test_no_request_gets_a_server_error(server):
    await server.settled("greet", {"text": "a"})
    tried = await asyncio.to_thread(fuzz, server.url, server.headers("admin"))
    assert len(tried) == sum(map(len, server.app.openapi()["paths"].values()))
    assert (await server.get("/api/me"))["name"] == "admin"
