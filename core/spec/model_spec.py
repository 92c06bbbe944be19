"""A reader, a judge or another model, as a spec names it."""

import re

from pydantic import (
    Field,
    field_validator,
)

from ..errors import suggest
from .checked import Checked, Count

# Any other name may be that of an endpoint which the environment defines.
PROVIDERS = ("openai", "anthropic", "openrouter", "ollama", "azure", "gemini", "bedrock")
PROVIDER_NAME = re.compile(r"[a-z][a-z0-9_-]+")


class ModelSpec(Checked):
    """A reader or a judge. A setting left at None is not sent, unless the protocol sets it."""

    model: str
    temperature: float | None = Field(None, ge=0)
    max_tokens: Count | None = None
    reasoning_effort: str | None = None
    seed: int | None = None

    @classmethod
    def from_text(cls, text: str) -> object:
        return {"model": text}

    @field_validator("model")
    @classmethod
    def _names_a_provider(cls, model: str) -> str:
        provider, _, name = model.partition(":")
        if not name:
            raise ValueError(f'"{model}" is not PROVIDER:MODEL, such as openai:gpt-5.4-mini')
        if not PROVIDER_NAME.fullmatch(provider):
            hint = suggest(provider, PROVIDERS) or f" Providers: {', '.join(PROVIDERS)}."
            raise ValueError(f'unknown provider "{provider}".{hint}')
        return model

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]
