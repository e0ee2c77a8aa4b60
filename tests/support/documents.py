"""Steps and short-hands for tests of flow documents."""

from typing import Any, Literal

import pytest
from pydantic import BaseModel

from callsheet.flow.define import define
from callsheet.flow.faults import FlowError
from callsheet.flow.steps import step


class Kind(BaseModel):
    topic: Literal["bug", "bill"]
    tags: list[str]
    score: float


@step(idempotent=True, timeout="2s")
def classify(text: str, limit: int = 5) -> Kind:
    return Kind(topic="bug", tags=text.split()[:limit], score=1)


@step(idempotent=True)
def shout(text: str) -> str:
    return text.upper()


@step(idempotent=True)
def join(parts: list[str]) -> str:
    return " ".join(parts)


@step
def send(body: Any) -> int:
    return len(body)


STEPS = {each.name: each for each in (classify, shout, join, send)}


def defined(nodes, flows=(), **top):
    document = {"flow": "f", "input": {"text": "str", "note": "str | None"}, "nodes": nodes} | top
    return define(document, steps=STEPS, models={"Kind": Kind}, flows={flow.name: flow for flow in flows})


def faults(nodes, **top):
    with pytest.raises(FlowError) as caught:
        defined(nodes, **top)
    return [fault.message for fault in caught.value.faults]


def shouts(text="hi", **keys):
    return {"call": "shout", "with": {"text": text}} | keys


def sends(body="hi", **keys):
    return {"call": "send", "with": {"body": body}} | keys
