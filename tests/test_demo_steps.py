import json

import pytest

from callsheet.demo import SAMPLE_TICKET, model_configured, outbox_path, steps, support
from callsheet.executors.context import Context, current
from tests.support.commands import command


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CALLSHEET_OUTBOX", raising=False)


def test_only_sending_is_unsafe_and_nothing_checks_it():
    [unsafe] = [step.spec for step in support.steps.values() if not step.spec.idempotent]
    assert (unsafe.name, unsafe.has_check, unsafe.has_key) == ("send_reply", False, False)


def test_the_flow_uses_a_model_once_one_is_configured(tmp_path):
    assert model_configured.fn() is False
    (tmp_path / "callsheet.toml").write_text("[models.default]\nmodel = 'local'")
    assert model_configured.fn() is True


@pytest.mark.parametrize(
    ("text", "kind", "departments"),
    [
        ("Which countries take this card?", "question", ["cards"]),
        ("My TRANSFER hasn’t gone through", "problem", ["transfers"]),
        ("The bakery charged me twice.", "refund", ["payments"]),
        ("Unacceptable: the ATM gave me nothing and my top-up vanished", "complaint", ["cash", "accounts"]),
        ("", "question", ["accounts"]),
    ],
)
def test_rules_classify(text, kind, departments):
    assert steps.classify_by_rules.fn(text).model_dump() == {"kind": kind, "departments": departments}


def test_search_ranks_within_the_departments():
    assert steps.search_kb.fn("How long do deliveries take?", ["cards"])[0].title.startswith("Waiting for a new card")
    assert [found.department for found in steps.search_kb.fn("card", ["security"], 2)] == ["security"] * 2
    assert "hold" in steps.match_history.fn("charged twice", ["payments"])[0].resolution


@pytest.mark.parametrize("noise", ['"', "NEAR( AND", "heading: * ^", "'); --", "\0", "${x}", "退款", "_"])
def test_a_ticket_stays_text_in_a_search(noise):
    assert steps.search_kb.fn(f"{noise} cheque", ["cash"]) == steps.search_kb.fn("cheque", ["cash"]) != []


def test_the_sample_gets_advice_from_several_departments():
    text = SAMPLE_TICKET["text"]
    departments = steps.classify_by_rules.fn(text).departments
    findings = [steps.investigate_by_search.fn(text, department) for department in departments]
    body = steps.draft_from_template.fn([], [], findings, "Next step.").body
    assert len(departments) > 1
    assert all(f"{department.title()}: " in body for department in departments)
    assert "report the transaction as fraud" in body
    assert body.endswith("Next step.")


def test_a_ticket_that_matches_nothing_still_gets_a_reply():
    assert steps.search_kb.fn("?!", ["accounts"]) == []
    assert "tell us more" in steps.draft_from_template.fn([], [], [], "Bye.").body


@pytest.mark.parametrize("variable", [None, "elsewhere/sent.jsonl"])
def test_the_outbox_keeps_a_repeated_send(tmp_path, monkeypatch, variable):
    if variable:
        monkeypatch.setenv("CALLSHEET_OUTBOX", variable)
    token = current.set(Context(command("call", "send_reply", {})))
    try:
        receipts = [steps.send_reply.fn("a@example.com", "One\nTwo\u2028三") for _ in range(2)]
    finally:
        current.reset(token)
    assert outbox_path().absolute() == tmp_path / (variable or ".callsheet/outbox.jsonl")
    lines = [json.loads(line) for line in outbox_path().read_text().splitlines()]
    assert lines == [{"run": "run-1", **receipt.model_dump()} for receipt in receipts]
