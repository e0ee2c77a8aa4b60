"""Credentials in error text are masked, and ordinary errors are left as they are."""

import json
import logging
import time

import pytest

import callsheet as cs
from tests.support.flows import call, flow, safe

S = "Zq7xK2mP9vLw4Tn8"
redact = cs.Config().redact


@pytest.mark.parametrize(
    "text",
    [
        "404 for url 'http://h/geo?q=x&api_key=@'",
        "https://h/?key=@&page=2",
        "(https://h/?a=1&access_token=@)",
        "https://h/o?X-Amz-Signature=@&X-Amz-Date=1",
        "https://h/o?sv=2020&sig=@",
        "redis://:@\x40h/0",
        "host=h password=@ user=u",
        "Client(token='@', retries=2)",
        "Client(token=b'@')",
        '{"client_secret": "@", "id": 1}',
        r'"{\"apiKey\": \"@\"}"',
        "{'Authorization': 'Bearer @'}",
        "[(b'authorization', b'Basic @'), (b'x-api-key', b'@')]",
        "Authorization: @\nHost: h",
        "sent Bearer @.",
        "X-Api-Key: @",
        "Set-Cookie: @",
        "Invalid API key @, try again",
        "AccountName=a;AccountKey=@",
    ],
)
def test_a_credential_is_known_by_its_name(text):
    before, _, after = text.partition("@")
    after = after if "redis" in text else after.replace("@", "{}")
    secret = f"sid={S}" if "Cookie" in text else S
    masked = before + "***" + after.replace("{}", "***")
    assert redact(before + secret + after.replace("{}", S)) == masked == redact(masked)


@pytest.mark.parametrize(
    "secret",
    [
        f"sk-proj-{S}{S}",
        f"sk_live_{S}",
        f"ghp_{S}{S}",
        f"xoxb-{S}",
        "AKIA" + S.upper(),
        f"AIza{S}{S}",
        f"eyJ{S}.{S}.{S}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{S}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_credential_is_known_by_its_shape(secret):
    assert redact(f"refused '{secret}' twice") == "refused '***' twice"


def test_a_credential_that_is_only_letters():
    assert redact("(http://h?api_key=swordfish), password=swordfish, {'pwd': 'correct horse'}") == (
        "(http://h?api_key=***), password=***, {'pwd': '***'}"
    )


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'token'",
        "Unexpected token: '}' at line 3",
        "input.password: Field required",
        "max_tokens=4096 is over the limit, at http://h:8080/v1?max_tokens=4096&sort_key=created_at",
        "Bearer token missing. Authorization: required",
        "invalid signature: expected 2 arguments",
        '{"token": "has expired", "key": "order-1234", "url": "http://h:80","to":"a@b.c"}',
        'client = Client(token=token, api_key=os.environ["KEY"], secret=self.secret, password=None)',
        'get(f"{url}?api_key={key}", headers={"Authorization": f"Bearer {token}"})',
        "token = fetch_token2(user)",
        "if token==other: task-1234567890123456789012 risk-assessment-for-the-quarter",
        "trace 4bf92f3577b34da6a3ce929d0e0e4736 has the same key and is blocked",
    ],
)
def test_an_ordinary_error_is_left_alone(text):
    assert redact(text) == text


def test_values_of_variables_that_name_a_secret(monkeypatch):
    given = {"MAPS_KEY": "a b/c-123", "PGPASSWORD": "postgres", "TOKEN_URL": "http://auth.example", "KEYBOARD": S}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    assert redact(f"/v1/a%20b%2Fc-123/x a+b%2Fc-123 postgres http://auth.example {S}") == (
        f"/v1/***/x *** postgres http://auth.example {S}"
    )


@pytest.mark.parametrize(
    "unit", ["a", "token=,", "token:", "://a:", "?a", "eyJ-", "\\", "secret='\\", "bearer ", "sk-"]
)
def test_it_takes_linear_time(unit):
    began = time.process_time()
    redact(unit * (200_000 // len(unit)))
    assert time.process_time() - began < 5


async def test_neither_a_cause_nor_a_log_record_keeps_one(db, caplog):
    def fail(_):
        try:
            raise OSError(f"GET http://h/geo?api_key={S}")
        except OSError as error:
            logging.getLogger("geo").exception("No answer to %s", error)
            raise cs.Permanent(f"sent Bearer {S}") from error

    async with cs.Engine(db) as engine:
        run = await engine.start(flow(a=call(safe("s", fail))))
        error = (await run.settled()).error
        await engine.runtime.telemetry.flush_logs()
        stored = await engine.runtime.read(
            lambda s: s.db.query("select body from payloads union all select entry from logs")
        )
    assert error["message"] == "sent Bearer ***" and "geo?api_key=***" in error["traceback"]
    assert "No answer" in str(stored) and S not in str(stored) + json.dumps(error)
    assert caplog.text.count("geo?api_key=***") >= 2 and S not in caplog.text


async def test_an_outcome_that_is_returned_keeps_none(sqlite_url):
    step = safe("s", then={f"token={S}": "x"}, returns=dict[str, int])
    async with cs.Engine(sqlite_url) as engine:
        error = (await (await engine.start(flow(a=call(step)))).settled()).error
    assert error["type"] == "Violation" and "token=***" in error["message"] + step.calls[1].violation
    assert S not in error["message"] + step.calls[1].violation
