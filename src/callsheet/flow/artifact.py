"""The reference that stands for a file or bulk data in a flow."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field

MEDIA_TYPE = r"^[A-Za-z0-9!#$&^_.+-]+/[A-Za-z0-9!#$&^_.+-]+(;[ -~]*)?$"


# No docstring: it would go into the schema of every step that takes one. `hash`, a SHA-256, alone finds the data.
class Artifact(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str = Field(min_length=1, max_length=200)
    media_type: str = Field(max_length=200, pattern=MEDIA_TYPE)
    size: int = Field(ge=0)
    hash: str = Field(pattern=r"^[0-9a-f]{64}$")
