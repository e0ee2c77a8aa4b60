"""Raw bodies, for routes that must read one before they know who sent it."""

from __future__ import annotations

from fastapi import HTTPException, Request


async def body_within(request: Request, limit: int, subject: str) -> bytes:
    too_large = HTTPException(413, f"{subject} may be at most {limit:,} bytes.")
    declared, body = request.headers.get("content-length", ""), bytearray()
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)
