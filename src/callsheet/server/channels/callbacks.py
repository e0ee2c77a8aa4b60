"""The URL that a channel's platform calls."""

from __future__ import annotations

import logging
from importlib import import_module

from fastapi import APIRouter, HTTPException, Request, Response

from callsheet.channels.tickets import Forged
from callsheet.config import ConfigError
from callsheet.server.access import SIGNED
from callsheet.server.wire import unrestricted

log = logging.getLogger("callsheet")
router = APIRouter(include_in_schema=False, dependencies=[SIGNED])


@router.api_route("/channels/{name}", methods=["GET", "POST"])
async def channel_callback(request: Request, name: str) -> Response:
    config = unrestricted(request).config.channels.get(name)
    try:
        if config is None or not config.takes_callbacks:
            raise HTTPException(404, "No channel of that name takes callbacks.")
        if request.method == "GET" and config.type != "wecom":
            raise HTTPException(405, "A callback is a POST.", {"Allow": "POST"})
        response: Response = await import_module(f"{__package__}.{config.type}").receive(request, config)
    except Forged as refusal:
        raise HTTPException(403, str(refusal)) from None
    except ConfigError as error:
        log.error("Channel '%s' cannot take callbacks. %s", name, error)
        raise HTTPException(503, "This channel is not set up. The server's log says why.") from None
    return response
