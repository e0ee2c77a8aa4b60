import asyncio
import json
import shlex
import subprocess
import sys

import pytest

import callsheet as cs
from tests.support.flows import call, flow, safe


def callsheet(*arguments):
    main = "import sys; from callsheet.cli import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", main, *arguments], capture_output=True, text=True, timeout=60)


async def test_the_command_that_show_prints_releases_the_run(sqlite_url):
    flaky = flow("${a}", a=call(safe("flaky", cs.Transient("down")), 7, resource="api"))
    config = cs.Config.parse({"resources": {"api": {"breaker": {"reset": "manual", "min_calls": 1}}}})
    async with cs.Engine(sqlite_url, flows=[flaky], config=config) as engine:
        run = await engine.start(flaky)
        await run.settled()
        shown = await asyncio.to_thread(callsheet, "show", run.id, "--json", "--db", sqlite_url)
        (wait,) = json.loads(shown.stdout)["waiting"]
        listed = await asyncio.to_thread(callsheet, "breaker", "--db", sqlite_url)
        assert "stopped" in listed.stdout and wait["command"] in listed.stdout
        reset = await asyncio.to_thread(callsheet, *shlex.split(wait["command"])[1:], "--as", "ana")
        assert "Released 1 run." in reset.stdout
        assert await run.result() == 7
    views = json.loads(callsheet("breaker", "--json", "--db", sqlite_url).stdout)
    assert [(view["resource"], view["state"]) for view in views] == [(None, "closed"), ("api", "closed")]
    assert views[1]["last_reset"]["user"] == "ana"


@pytest.mark.parametrize("arguments", [["reset"], ["api"], ["reset", "api", "--global"]])
def test_a_reset_must_name_one_breaker(arguments):
    refused = callsheet("breaker", *arguments)
    assert refused.returncode != 0 and "breaker reset RESOURCE" in refused.stderr
