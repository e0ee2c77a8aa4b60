"""The tables of callsheet.toml for what steps call: models, HTTP resources and a bucket."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Collection
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from msgspec import Meta

from callsheet.config.limits import Limits
from callsheet.config.settings import CREDENTIAL_NAME, Setting, with_and_without_scheme
from callsheet.config.table import Count, Faults, Flag, Number, Table

MAX_RESPONSE_BYTES = 16 * 2**20
MAX_ARTIFACT_BYTES = 2**30
OutputMode = Literal["auto", "native", "tool", "prompted"]


class Price(Table, frozen=True):
    """Per million tokens. Those read from or written to the provider's cache cost `input` unless they have a price."""

    input: Number
    output: Number
    cache_read: Number | None = None
    cache_write: Number | None = None

    def of(self, input_tokens: int, output_tokens: int, cache_read: int = 0, cache_write: int = 0) -> float:
        """The cache's tokens are among `input_tokens`."""
        cached = [(cache_read, self.cache_read), (cache_write, self.cache_write)]
        priced = [(tokens, price) for tokens, price in cached if price is not None]
        rest = max(input_tokens - sum(tokens for tokens, _ in priced), 0)
        return (rest * self.input + sum(tokens * price for tokens, price in priced) + output_tokens * self.output) / 1e6


class ModelConfig(Limits, frozen=True, kw_only=True):
    model: Setting
    base_url: Setting | None = None
    api_key: Setting | None = None
    price: Price | None = None
    output: OutputMode = "auto"
    temperature: Annotated[float, Meta(ge=0, le=2, description="a number from 0 to 2")] | None = None

    @property
    def protocol(self) -> str:
        """What the server at `base_url` speaks."""
        named = re.match("(anthropic|google|openai-responses):", self.model.peek())
        return named[1] if named else "openai-chat"

    @property
    def served_name(self) -> str:
        """The name that a request carries. A server's own names may hold colons, as `llama3:8b` does."""
        return re.sub(f"^(openai|{self.protocol}):" if self.base_url else "^[^:]*:", "", self.model.peek())


class ResourceConfig(Limits, frozen=True):
    base_url: Setting | None = None
    headers: dict[str, Setting] = {}
    max_response_bytes: Count = MAX_RESPONSE_BYTES

    def credentials(self) -> list[str]:
        """The header values that are secret by their header's name, and the password in `base_url`."""
        named = (value for name, value in self.headers.items() if re.search(CREDENTIAL_NAME, name))
        secrets = with_and_without_scheme(named)
        url = urlsplit(self.base_url.peek() if self.base_url else "")
        if url.password:  # it is sent as Basic authentication
            pair = unquote(f"{url.username}:{url.password}")
            secrets += (unquote(url.password), b64encode(pair.encode()).decode())
        return secrets


class ArtifactsConfig(Table, frozen=True):
    """Without `url`, artifacts are kept in the database."""

    url: Setting | None = None
    endpoint: Setting | None = None
    region: Setting | None = None
    access_key: Setting | None = None
    secret_key: Setting | None = None
    max_bytes: Count = MAX_ARTIFACT_BYTES
    virtual_host: Flag = False

    def faults(self, given: Collection[str]) -> Faults:
        if not self.url and any((self.endpoint, self.region, self.access_key, self.secret_key)):
            yield "url", 'set to a bucket, such as "s3://BUCKET/PREFIX", for the other keys to apply to'
        if bool(self.access_key) != bool(self.secret_key):
            yield "access_key", "set together with secret_key"
        if self.virtual_host and not self.endpoint:
            yield "virtual_host", "set together with endpoint"
