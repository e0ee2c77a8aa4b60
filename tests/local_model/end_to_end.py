"""Against a real model. `make test-model` names this file, and `make test` does not collect it.

CALLSHEET_MODEL_URL, with CALLSHEET_MODEL, names a Chat Completions server to use in place of the one in ./serve.
"""

import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import httpx
import pytest
from pydantic import BaseModel

import callsheet as cs


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    if given := os.environ.get("CALLSHEET_MODEL_URL"):
        yield given
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("model") / "log"
    command = ["bash", Path(__file__).with_name("serve"), str(port)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not is_ready(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


class Triage(BaseModel):
    department: Literal["billing", "shipping"]
    urgent: bool


@cs.agent(max_output_tokens=60)
def triage(ticket: str) -> Triage:
    """Say which department the ticket is for, and whether it is urgent."""


@cs.agent(max_output_tokens=300)
def draft(ticket: str, department: str) -> str:
    """Apologise to the customer in one short sentence."""


@cs.step
def send(text: str) -> str:
    cs.context().deps.append(text)
    return text


@cs.flow(budget={"tokens": 100})
def support(ticket: str) -> str:
    text = draft(ticket, triage(ticket).department)
    return send(cs.approval(text, approvers=["lead"]).value)


async def test_a_ticket_is_triaged_drafted_approved_and_sent(base_url, sqlite_url):
    model = {"model": os.environ.get("CALLSHEET_MODEL", "smol"), "base_url": base_url, "temperature": 0}
    config, sent = cs.Config.parse({"models": {"default": model}}), []
    async with cs.Engine(sqlite_url, config=config, deps=sent) as engine:
        run = await engine.start(support, {"ticket": "I was charged twice for my order."}, id="r")
        assert [wait.reason for wait in (await run.settled()).waiting] == ["budget"]
        await run.raise_budget(tokens=10_000)
        streamed = [token.text async for token in run.stream() if token.task == "draft"]
        view = await run.show()
        [wait] = view.waiting
        assert (wait.reason, sent) == ("approval", [])
        assert len(streamed) > 1 and "".join(streamed).endswith(wait.show)
        Triage.model_validate((await run.task("triage")).output)
        events = await engine.runtime.read(lambda store: store.events("r"))
    charged = [event.facts["spent"][0] for event in events if event.type == "spend"]
    assert all(reserved >= settled for reserved, settled in zip(charged[::2], charged[1::2], strict=True))
    assert 0 < charged[-1] == view.usage.input_tokens + view.usage.output_tokens
    async with cs.Engine(sqlite_url, flows=[support], config=config, deps=sent) as engine:
        await engine.run("r").approve(wait.task, user="lead")
        assert [await engine.run("r").result()] == sent == [wait.show]
        assert (await engine.run("r").show()).usage == view.usage
