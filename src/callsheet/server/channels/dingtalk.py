"""A press on a DingTalk card. The signature covers only the timestamp, so the proof is the card's secret id."""

from __future__ import annotations

from typing import Any

from fastapi import Request, Response
from pydantic import BaseModel, Field, Json, ValidationError

from callsheet.channels.dingtalk import signature
from callsheet.config.channels import ChannelConfig
from callsheet.errors import Refused
from callsheet.operations.handle import MAX_COMMENT
from callsheet.server.channels.bodies import require_fresh, require_signature, small_body
from callsheet.server.channels.buttons import press
from callsheet.server.wire import Reply, unrestricted


class _Params(BaseModel):
    action: str
    comment: str | None = Field(None, max_length=MAX_COMMENT)


class _Button(BaseModel):
    params: _Params


class _Content(BaseModel):
    button: _Button = Field(alias="cardPrivateData")


class _Press(BaseModel):
    token: str = Field(alias="outTrackId")
    member: str = Field(alias="userId")
    content: Json[_Content]


async def receive(request: Request, config: ChannelConfig) -> Response:
    timestamp = request.headers.get("x-ddpaas-signature-timestamp", "")
    require_signature(request.headers.get("x-ddpaas-signature", ""), signature(config["callback_secret"], timestamp))
    require_fresh(timestamp, per_second=1000)
    try:
        given = _Press.model_validate_json(await small_body(request))
    except ValidationError:
        raise Refused("This is not a press on a button that sends the parameter 'action'.") from None
    params = given.content.button.params
    result = await press(
        unrestricted(request), config, given.token, params.action, given.member, params.comment or None
    )
    update: dict[str, Any] = {"cardParamMap": {"status": result}}
    return Reply({"cardUpdateOptions": {"updateCardDataByKey": True}, "cardData": update})
