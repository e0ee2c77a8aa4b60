"""A press on a card's button, whichever platform vouches for it."""

from __future__ import annotations

from callsheet.channels.tickets import Forged, callback_purpose
from callsheet.config.channels import ChannelConfig
from callsheet.errors import Refused
from callsheet.operations.entry import Operations
from callsheet.operations.tickets import holder_of


async def press(
    engine: Operations, config: ChannelConfig, token: str, action: str, member: str, comment: str | None = None
) -> str:
    """The words to put on the card. A late press is answered like any other, or the platform would send it again."""
    if action not in ("approve", "reject"):
        raise Refused("A card's button must be 'approve' or 'reject'.")
    try:
        holder = await holder_of(engine, token, callback_purpose(config.name))
        spelling = str.lower if config.type == "wecom" else str  # WeCom's ids ignore case
        if not member or spelling(holder.addresses.get(config.type, "")) != spelling(member):
            raise Forged("This notice was for someone else.")
        return await holder.decide(action, channel=config.name, comment=comment)
    except Refused:
        return "Out of date"
