"""A press on a WeCom card, and WeCom's check of the callback's URL."""

from __future__ import annotations

import re
import secrets
import time
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from fastapi import Request, Response

from callsheet.channels.tickets import Forged
from callsheet.config.channels import ChannelConfig
from callsheet.errors import Refused
from callsheet.server.channels.bodies import require_fresh, small_body
from callsheet.server.channels.buttons import press
from callsheet.server.channels.wecom_cipher import Envelope
from callsheet.server.wire import unrestricted

# Not an XML parser, since nothing has been verified yet.
_SEALED = re.compile(rb"<Encrypt>(?:<!\[CDATA\[)?([A-Za-z0-9+/=]+)")


async def receive(request: Request, config: ChannelConfig) -> Response:
    envelope, query = Envelope(config), request.query_params
    if request.method == "GET":
        sealed = query.get("echostr", "")
    else:
        found = _SEALED.search(await small_body(request))
        sealed = found[1].decode() if found else ""
    message = envelope.open(query.get("msg_signature", ""), query.get("timestamp", ""), query.get("nonce", ""), sealed)
    require_fresh(query.get("timestamp", ""))
    if request.method == "GET":
        # GET and POST are signed alike, and this must not decrypt a recorded event for whoever asks.
        if b"<" in message:
            raise Forged("That is an event, not a check of the URL.")
        return Response(message, media_type="text/plain")
    try:
        event = {part.tag: part.text or "" for part in ElementTree.fromstring(message)}
    except ElementTree.ParseError:
        raise Refused("The message is not XML.") from None
    if event.get("Event") != "template_card_event":
        return Response()  # an app is told of everything that members do in it
    action, _, token = event.get("EventKey", "").partition(":")
    member = event.get("FromUserName", "")
    result = await press(unrestricted(request), config, token, action, member)
    return _reply(envelope, member, config["corp_id"], result)


def _reply(envelope: Envelope, member: str, corp_id: str, result: str) -> Response:
    """Replaces the card's buttons with the result."""
    now, nonce = str(int(time.time())), secrets.token_hex(8)
    sealed = envelope.seal(
        f"<xml><ToUserName>{escape(member)}</ToUserName><FromUserName>{escape(corp_id)}</FromUserName>"
        f"<CreateTime>{now}</CreateTime><MsgType>update_button</MsgType>"
        f"<Button><ReplaceName>{escape(result)}</ReplaceName></Button></xml>".encode()
    )
    return Response(
        f"<xml><Encrypt><![CDATA[{sealed}]]></Encrypt>"
        f"<MsgSignature><![CDATA[{envelope.signature(now, nonce, sealed)}]]></MsgSignature>"
        f"<TimeStamp>{now}</TimeStamp><Nonce><![CDATA[{nonce}]]></Nonce></xml>",
        media_type="application/xml",
    )
