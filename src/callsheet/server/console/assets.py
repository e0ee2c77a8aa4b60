"""The style sheets, script and icons. Each URL holds a digest, so browsers may keep them for good."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

from fastapi import Response

from callsheet.errors import NotFound
from callsheet.flow.values import digest

# Not from `mimetypes`, which on Windows reads the registry and may call a script plain text.
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@cache
def _assets() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}


@cache
def asset_url(name: str) -> str:
    return f"static/{name}?v={digest(_assets()[name])[:10]}"


def asset(name: str) -> Response:
    if name not in _assets():
        raise NotFound("The console has no such file.")
    headers = {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(_assets()[name], headers=headers, media_type=_TYPES[name.rpartition(".")[2]])
