"""The signed proof that a link or a card's button carries: one notice, and so one person and one round."""

from __future__ import annotations

import base64
import hmac
import re
from dataclasses import dataclass

LINK = "link"
SEEN_CHARS = 12
# Short, since it also serves as the id of a DingTalk card.
_SHAPE = re.compile(r"(([0-9a-f]{1,64})-([0-9]{1,12})-([0-9]{1,4})([uy])([0-9a-f]{12}))-([a-z2-7]{26})")


class Forged(Exception):
    """The proof that came with a request does not hold."""


def callback_purpose(channel: str) -> str:
    return f"callback:{channel}"


@dataclass(frozen=True, slots=True)
class Ticket:
    """`seen` is the start of the fingerprint of what the notice showed. `for_user`: its person had an account."""

    notice: str
    expires: int
    level: int
    for_user: bool
    seen: str

    def sign(self, secret: bytes, purpose: str) -> str:
        """The purpose keeps a button's proof, which needs its platform's signature too, from serving as a link."""
        claims = f"{self.notice}-{self.expires}-{self.level}{'y' if self.for_user else 'u'}{self.seen[:SEEN_CHARS]}"
        return f"{claims}-{_signature(secret, purpose, claims)}"

    @staticmethod
    def read(token: str, secret: bytes, purpose: str) -> Ticket:
        parts = _SHAPE.fullmatch(token)
        if parts is None or not hmac.compare_digest(parts[7], _signature(secret, purpose, parts[1])):
            raise Forged("This link or button is not valid.")
        return Ticket(parts[2], int(parts[3]), int(parts[4]), parts[5] == "y", parts[6])


def _signature(secret: bytes, purpose: str, claims: str) -> str:
    digest = hmac.digest(secret, f"notice\0{purpose}\0{claims}".encode(), "sha256")
    return base64.b32encode(digest).decode()[:26].lower()
