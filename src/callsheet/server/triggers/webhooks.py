"""Incoming webhooks, signed as Standard Webhooks."""

from __future__ import annotations

from dataclasses import dataclass

import standardwebhooks
from fastapi import APIRouter, HTTPException, Request

from callsheet.config import ConfigError
from callsheet.flow.decimals import decode_exactly
from callsheet.operations.entry import Operations
from callsheet.server.access import SIGNED
from callsheet.server.bodies import body_within
from callsheet.server.wire import Problem, Reply
from callsheet.triggers.webhook import Delivery, Webhook

SHORTEST_KEY_BYTES = 24  # the standard's own minimum

router = APIRouter(tags=["triggers"], responses={"4XX": {"model": Problem, "description": "Nothing changed."}})


@dataclass(frozen=True, slots=True)
class Endpoint:
    webhook: Webhook
    verifier: standardwebhooks.Webhook


def endpoints(engine: Operations) -> dict[str, Endpoint]:
    """Raises ConfigError, so that a server with a bad webhook does not start."""
    found: dict[str, Endpoint] = {}
    owners: dict[bytes, str] = {}
    for name, config in engine.config.webhooks.items():
        key = config.secret.webhook_key(SHORTEST_KEY_BYTES)
        if owners.setdefault(key, name) != name:  # a signature does not cover the URL
            raise ConfigError(
                f"{config.secret.where} is also the secret of webhook '{owners[key]}', so a message for one could "
                "be replayed to the other. Give each its own."
            )
        found[name] = Endpoint(Webhook(engine, config), standardwebhooks.Webhook(key))
    return found


@router.post("/webhooks/{name}", dependencies=[SIGNED])
async def receive_webhook(request: Request, name: str) -> Reply[Delivery]:
    """Starts or signals a run, as `[webhooks.NAME]` says. A repeat of a `webhook-id` changes nothing."""
    endpoint: Endpoint | None = request.app.state.webhooks.get(name)
    if endpoint is None:
        raise HTTPException(404, "There is no such webhook.")
    body = await body_within(request, endpoint.webhook.config.max_bytes, "A message to this webhook")
    headers = dict(request.headers)  # one reading, so that the id that is remembered is the one that was signed
    try:
        endpoint.verifier.verify(body, headers, json_parse=False)
    except standardwebhooks.WebhookVerificationError as error:
        raise HTTPException(401, f"The message is not signed as Standard Webhooks asks: {error}.") from None
    try:
        message = decode_exactly(body)
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON, or is nested too deeply: {error}.") from None
    return Reply(await endpoint.webhook.deliver(headers["webhook-id"], message))
