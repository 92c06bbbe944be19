"""The parts of a spec other than its systems: models, prices, limits, patience and a workload.

Each is `Checked`, and so refuses a key that it does not know.
"""

import re
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from ..errors import InputError, suggest

T = TypeVar("T")


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | dict | type | BaseModel) else value


Count = Annotated[int, BeforeValidator(_not_bool), Field(ge=1, lt=2**31)]
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(_listed)]


def key(default: Any, description: str, **bounds: Any) -> Any:
    """A field that a user may write. `--help`, the forms and the manual show its description."""
    return Field(default, description=description, **bounds)


class Checked(BaseModel):
    """A frozen model that refuses a misspelt key with a suggestion."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True
    )
    # The key that a bare string stands for, if one may be given in place of all the keys.
    bare_key: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        value = {cls.bare_key: value} if cls.bare_key and isinstance(value, str) else value
        for name in value if isinstance(value, dict) else ():
            if name not in cls.model_fields:
                known = f" Known keys: {', '.join(cls.model_fields) or 'none'}."
                hint = suggest(str(name), cls.model_fields) or known
                raise ValueError(f'unknown key "{name}".{hint}')
            if value[name] is None and cls.model_fields[name].default in ("", (), {}):
                # In YAML, a key with nothing after it.
                value = value | {name: cls.model_fields[name].default}
        return value

    @classmethod
    def parse(cls, value: object, where: str) -> Self:
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            first = error.errors()[0]
            path = ".".join(str(part) for part in first["loc"] if isinstance(part, str))
            message = first["msg"].removeprefix("Value error, ").rstrip(".")
            place = ": ".join(filter(None, (where, path, message)))
            raise InputError(place if place.endswith("?") else f"{place}.") from None


# Any other name may be that of an endpoint which the environment defines.
PROVIDERS = ("openai", "anthropic", "openrouter", "ollama", "azure", "gemini", "bedrock")
PROVIDER_NAME = re.compile(r"[a-z][a-z0-9_-]+")


class ModelSpec(Checked):
    """A reader or a judge. A setting left at None is not sent, unless the protocol sets it."""

    bare_key = "model"
    model: str = key(..., "The provider and the model's name there, as PROVIDER:MODEL.")
    temperature: float | None = key(None, "The sampling temperature.", ge=0)
    max_tokens: Count | None = key(None, "The token cap of each reply, with any reasoning.")
    reasoning_effort: str | None = key(None, "How much the model reasons, such as none or high.")
    seed: int | None = key(None, "The sampling seed, for a provider that takes one.")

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

    @property
    def reasoning_bars_tools(self) -> bool:
        """These reason by default, and the chat route takes tools only with an effort of none."""
        return bool(re.match(r"(openai|azure):gpt-(5\.[6-9]|[6-9])", self.model))


class Price(Checked):
    """US dollars per million tokens."""

    input: float = key(..., "The price of input tokens.", ge=0)
    output: float = key(0, "The price of output tokens.", ge=0)
    cached_input: float | None = key(None, "The price of input that is read from the cache.", ge=0)
    cache_write: float | None = key(None, "The price of input that is written to the cache.", ge=0)


class TieredPrice(Price):
    """Each of the `tiers` holds for the whole of a call with more input tokens than that."""

    tiers: dict[int, Price] = {}


class ListPrice(TieredPrice):
    """A published price."""

    batch: TieredPrice | None = None


class Limits(Checked):
    """What an account may send to one provider."""

    tokens_per_minute: Count | None = key(None, "The account's token limit there.")
    requests_per_minute: Count | None = key(None, "The account's request limit there.")
    concurrency: Count | None = key(None, "The most calls in flight to it.", le=4096)


class Workload(Checked):
    """A month in production: its conversations, the questions about each, and what it must meet."""

    conversations: Count = key(..., "New conversations in a month.")
    questions: float = key(..., "Questions about each conversation.", gt=0)
    max_latency: float | None = key(None, "The most seconds that 95% of searches may take.", gt=0)
    max_monthly: float | None = key(None, "The most US dollars that a month may cost.", ge=0)
    length: Count | None = key(None, "A conversation's tokens, if the trial has several lengths.")


class Fees(Checked):
    """What a hosted system charges."""

    per_month: float = key(0, "US dollars for each month.", ge=0)
    per_conversation: float = key(0, "US dollars for each conversation that is stored.", ge=0)
    per_question: float = key(0, "US dollars for each question.", ge=0)


class Patience(Checked):
    """How long a call may take and how often it is tried."""

    attempts: Count = key(5, "The tries of a call, or twice as many if it is told when to retry.")
    first_wait: float = key(0.5, "Seconds to wait after a failure, doubled for each further.", ge=0)
    model_timeout: float | None = key(
        None, "Seconds for a model's reply: by default 90, and more for a slow model.", gt=0
    )
    search_timeout: float = key(60, "Seconds for a search.", gt=0)
    add_timeout: float | None = key(None, "Seconds for a write: by default the adapter's.", gt=0)
    settle_timeout: float = key(3600, "Seconds for background work after the last write.", gt=0)
    recall_timeout: float = key(30, "Seconds for a write or deletion to show in a probe.", ge=0)
    outage_timeout: float | None = key(
        None, "Seconds to wait out an outage: by default 600 first waits, or 0 with one try.", ge=0
    )
    answer_timeout: float = key(300, "Seconds for a system's own answer.", gt=0)

    @property
    def model_seconds(self) -> float:
        """After how long a model's reply is late."""
        return self.model_timeout or 90

    @property
    def outage_seconds(self) -> float:
        if self.outage_timeout is not None:
            return self.outage_timeout
        return 600 * self.first_wait if self.attempts > 1 else 0
