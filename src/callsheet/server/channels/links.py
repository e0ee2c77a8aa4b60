"""A personal link. Chat apps and mail scanners fetch links by themselves, so only POST decides."""

from __future__ import annotations

from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response

from callsheet.channels.tickets import LINK, Forged
from callsheet.errors import Refused
from callsheet.operations.tickets import Stale, holder_of
from callsheet.server.access import SIGNED
from callsheet.server.channels.bodies import small_body
from callsheet.server.channels.page import approval_page, choices, message_page
from callsheet.server.wire import unrestricted

router = APIRouter(include_in_schema=False, dependencies=[SIGNED])


@router.api_route("/decide/{token}", methods=["GET", "POST"])
async def personal_link(request: Request, token: str) -> Response:
    try:
        holder = await holder_of(unrestricted(request), token, LINK)
        if holder.done is not None:
            return message_page(f"This link has been used. {holder.done}.")
        approval = holder.open_approval()
        if request.method != "POST":
            return approval_page(approval, holder.user)
        form = dict(parse_qsl((await small_body(request)).decode(errors="replace")))
        comment = form.get("comment", "").replace("\r\n", "\n")
        try:
            if form.get("action") not in choices(approval):
                raise Refused("Choose one of the buttons.")
            action, _, to = form["action"].partition(":")
            details = {"seen": form.get("seen", ""), "comment": comment or None} | ({"to": to} if to else {})
            return message_page(f"{await holder.decide(action, channel=f'link:{holder.notice.channel}', **details)}.")
        except Refused as refusal:
            return approval_page(approval, holder.user, problem=str(refusal), comment=comment)
    except Forged as refusal:
        return message_page(str(refusal), 403)
    except Stale as refusal:
        return message_page(str(refusal), 410)
