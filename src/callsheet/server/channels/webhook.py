"""A decision from an approval system of one's own, signed as a Standard Webhook."""

from __future__ import annotations

from typing import Any, Literal

from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, ValidationError
from standardwebhooks.webhooks import WebhookVerificationError

from callsheet.channels.tickets import Forged, callback_purpose
from callsheet.channels.webhook import signer
from callsheet.config.channels import ChannelConfig
from callsheet.errors import Refused
from callsheet.operations.tickets import holder_of
from callsheet.server.channels.bodies import small_body
from callsheet.server.wire import Body, Reply, unrestricted


class _Decision(Body):
    token: str
    action: Literal["approve", "reject", "send_back", "jump"]
    user: str | None = None
    comment: str | None = None
    to: str | None = None
    value: Any = None


class _Event(BaseModel):
    type: Literal["approval.decided"]
    data: _Decision


async def receive(request: Request, config: ChannelConfig) -> Response:
    body = await small_body(request)
    try:
        signer(config, "callback_secret").verify(body, dict(request.headers), json_parse=False)
    except WebhookVerificationError as error:
        raise Forged(f"The message is not signed as Standard Webhooks asks: {error}.") from None
    given = _read(body)
    details = given.model_dump(include={"comment", "to", "value"}, exclude_unset=True)
    try:
        holder = await holder_of(unrestricted(request), given.token, callback_purpose(config.name), user=given.user)
        repeat = holder.done is not None
        result = await holder.decide(given.action, channel=config.name, **details)
    except Refused as refusal:
        raise HTTPException(409, str(refusal)) from None
    return Reply({"run": holder.notice.run, "task": holder.notice.task, "result": result, "repeat": repeat})


def _read(body: bytes) -> _Decision:
    try:
        given = _Event.model_validate_json(body).data
    except ValidationError as error:
        fault = error.errors()[0]
        raise Refused(f"{'.'.join(map(str, fault['loc'])) or 'The body':.200}: {fault['msg']}.") from None
    if ("to" in given.model_fields_set) != (given.action in ("send_back", "jump")):
        raise Refused("data.to goes with send_back and jump, and only with those.")
    if "value" in given.model_fields_set and given.action != "approve":
        raise Refused("data.value goes only with approve.")
    return given
