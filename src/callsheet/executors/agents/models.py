"""A configured model as a Pydantic AI model, and what its calls cost."""

from __future__ import annotations

import re
from typing import Any

from pydantic_ai import ModelResponse
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from callsheet.config import ConfigError, ModelConfig


def build_model(name: str, settings: ModelConfig) -> Model:
    model_name = settings.model.get()
    api_key = settings.api_key.get() if settings.api_key else None
    if settings.base_url:
        return _chat_completions(settings.served_name, settings.base_url.url(), api_key)

    def keyed(provider: str) -> Provider[Any]:
        provider_class: Any = infer_provider_class(provider)
        built: Provider[Any] = provider_class(api_key=api_key)
        return built

    try:
        return infer_model(model_name, keyed) if api_key else infer_model(model_name)
    except (UserError, ImportError, ValueError, TypeError) as error:
        raise ConfigError(f"[models.{name}] in callsheet.toml cannot be used: {error}") from None


def cost(response: ModelResponse, settings: ModelConfig) -> float | None:
    usage = response.usage
    if settings.price:
        return settings.price.of(usage.input_tokens, usage.output_tokens)
    if settings.base_url:  # a server may use a well-known model's name without charging its price
        return None
    try:
        return float(response.cost().total_price if usage.cost is None else usage.cost)
    except LookupError:
        return None


def is_cut_off(streamed: ModelResponse, model: Model) -> bool:
    """Whether a stream ended before the provider said that the reply had."""
    if streamed.state == "incomplete":
        return True
    if "finish_reason" in (streamed.provider_details or {}) or streamed.finish_reason == "content_filter":
        return False
    # For Chat Completions, Pydantic AI makes up a reason when none came. Its own test model gives none.
    return isinstance(model, OpenAIChatModel) or (streamed.finish_reason is None and model.system != "test")


def _chat_completions(model_name: str, base_url: str, api_key: str | None) -> Model:
    profile = OpenAIModelProfile(
        supports_json_schema_output=True,
        default_structured_output_mode="native",
        # Local servers turn the schema into a grammar, and the model never sees the fields' descriptions.
        native_output_requires_schema_in_instructions=True,
        # OpenAI's own models need the newer spelling of the token limit. Every other server knows the older one.
        openai_chat_supports_max_completion_tokens=bool(re.match(r"gpt-\d|o\d", model_name)),
    )
    provider = OpenAICompatibleProvider("chat-completions", base_url=base_url, api_key=api_key, profile=profile)
    return OpenAIChatModel(model_name, provider=provider)
