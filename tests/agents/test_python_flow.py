"""A flow that uses the builder's main forms together."""

import pytest
from pydantic import BaseModel

import callsheet as cs
from tests.support.model_server import calls


class Kind(BaseModel):
    departments: list[str]
    confidence: float


class Finding(BaseModel):
    text: str


class Receipt(BaseModel):
    to: str
    body: str


@cs.step(idempotent=True)
def classify(text: str) -> Kind:
    return Kind(departments=["billing", "closed"], confidence=0.9)


@cs.step(idempotent=True)
def investigate(department: str) -> Finding:
    if department == "closed":
        raise cs.Permanent("nobody answers")
    return Finding(text="charged twice")


@cs.step(idempotent=True, timeout="2s")
async def search_kb(query: str, limit: int = 5) -> list[str]:
    return ["Refunds take three days."]


@cs.step
def send_reply(to: str, body: str) -> Receipt:
    return Receipt(to=to, body=body)


@cs.agent(tools=[search_kb], max_turns=6)
def write(text: str, findings: list[Finding], feedback: str | None) -> str:
    """Write the reply to this ticket."""


@cs.flow
def ticket(text: str, customer: str) -> Receipt:
    kind = classify.options(review_if=lambda r: r.confidence < 0.6)(text)
    findings = cs.map(kind.departments, investigate.optional(), min_success=0.5)
    draft = write(text, cs.present(findings), cs.feedback())
    review = cs.approval(draft, approvers=["lead"], send_back_to=[draft])
    return send_reply(customer, review.value)


async def test_a_draft_is_sent_back_rewritten_and_sent(model, db, config):
    model.then(calls(("search_kb", {"query": "refund"})), "No.", "Sorry. You will have it in three days.")
    given = {"text": "I paid twice", "customer": "ann"}
    with pytest.raises(cs.RunBlocked):
        ticket.run(given, id="ticket-42", db=db, config=config)
    async with cs.Engine(db, flows=[ticket], config=config) as engine:
        run = await engine.start(ticket, given, id="ticket-42")
        [wait] = (await run.settled()).waiting
        await run.send_back(wait.task, user="lead", to="write", comment="Be kinder.")
        [wait] = (await run.settled()).waiting
        await run.approve(wait.task, user="lead", round=wait.round)
        assert await run.result() == {"to": "ann", "body": "Sorry. You will have it in three days."}
    assert "charged twice" in model.prompt() and "Be kinder." in model.prompt()
