"""The spec: one validated object holding everything that can change a result."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    ValidationError,
    field_validator,
    model_validator,
)

from .errors import InputError, suggest
from .rows import Stage
from .sweeps import expand
from .traits import OWN_READER, Traits, traits_of

# Any other name may be that of an endpoint which the environment defines.
PROVIDERS = ("openai", "anthropic", "openrouter", "ollama", "azure", "gemini", "bedrock")
PROVIDER_NAME = re.compile(r"[a-z][a-z0-9_-]+")
DEFAULT_SYSTEMS = ("none", "window", "bm25", "bm25-context", "oracle")
# These move no score, so they may change when a trial is resumed.
FREE_FIELDS = (
    *("concurrency", "ingest_concurrency", "max_cost", "prices"),
    *("keep_stores", "dask", "patience"),
    *("tokens_per_minute", "requests_per_minute", "limits", "batch", "workload", "fees"),
)

# The ways to finish a trial that a judge or a reader cannot. A folder keeps them once they are set.
FINISHING_FIELDS = ("fallback_judge", "verdicts", "set_aside")
# The `metric` of a row that the user has judged.
OWN_VERDICT = "user_verdict"

Roles = Literal["first-is-user", "second-is-user", "all-user"]
IngestUnit = Literal["turn", "pair", "session"]
StoreLayout = Literal["one", "per-speaker"]
# A trial writes down an adapter's recommendation of these only where it is another.
_AS_IF_UNSET = (("stores", "one"), ("own_reader", False))
SWEEP_FIELDS = {"sweep", "sweep_of", "swept"}
# How the name of a class that was given to `memtrial.run` begins.
IN_PYTHON = "<python"
T = TypeVar("T")


def name_of_class(system: type, namesakes: int = 0) -> str:
    """`namesakes` counts the other classes of its name that come before it in the spec."""
    return f"{IN_PYTHON}{f' {namesakes + 1}' if namesakes else ''}>:{system.__name__}"


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | dict | type) else value


Count = Annotated[int, BeforeValidator(_not_bool), Field(ge=1, lt=2**31)]
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(_listed)]


class Checked(BaseModel):
    """A frozen model that refuses a misspelt key with a suggestion."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        value = cls.from_text(value) if isinstance(value, str) else value
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                known = f" Known keys: {', '.join(cls.model_fields) or 'none'}."
                hint = suggest(str(key), cls.model_fields) or known
                raise ValueError(f'unknown key "{key}".{hint}')
        return value

    @classmethod
    def from_text(cls, text: str) -> object:
        """The fields that a bare string stands for."""
        return text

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


class SystemSpec(Checked):
    """A system and how it is used. A knob left at None takes the adapter's recommendation."""

    name: str = Field(min_length=1)
    label: str = Field("", max_length=200)
    options: dict[str, JsonValue] = {}
    roles: Roles | None = None
    unit: IngestUnit | None = None
    stores: StoreLayout | None = None
    top_k: Count | None = None
    rerank: str | None = None
    # Whether its `answer` is asked, in place of its `search` and the trial's reader.
    own_reader: bool | None = None
    # Values to try, by knob or `options.NAME`. A spec holds an entry for each combination instead,
    # with this one's label as `sweep_of` and the combination as `swept`.
    sweep: dict[str, list[JsonValue]] = {}
    sweep_of: str | None = None
    swept: dict[str, JsonValue] = {}
    # Set by `import` and `rescore`: what was made elsewhere and is never computed here.
    given: Literal["contexts", "answers", "scores"] | None = None
    given_runs: Count | None = None
    _class: type | None = None

    @classmethod
    def from_text(cls, text: str) -> object:
        return {"name": text}

    @model_validator(mode="wrap")
    @classmethod
    def _takes_a_class(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        fields = value if isinstance(value, dict) else {"name": value}
        if not isinstance(system := fields.get("name"), type):
            return validate(value)
        entry = validate(fields | {"name": name_of_class(system)})
        entry._class = system
        return entry

    @property
    def system_class(self) -> type | None:
        """The class, if one was given in place of a name. It is never saved."""
        return self._class

    @model_validator(mode="after")
    def _label_defaults_to_name(self) -> Self:
        if not self.label:
            object.__setattr__(self, "label", self.name.rpartition(":")[2] or self.name)
        return self

    @property
    def traits(self) -> Traits:
        return OWN_READER if self.own_reader else traits_of(self.name)

    @property
    def identity(self) -> dict[str, object]:
        """All of the entry that can move a score. Where an adapter file is kept cannot."""
        fields = self.model_dump(exclude_defaults=True, exclude=SWEEP_FIELDS)
        fields["name"] = Path(self.name).name
        return {name: value for name, value in fields.items() if (name, value) not in _AS_IF_UNSET}

    def entries(self) -> "list[SystemSpec]":
        """Itself, or those that its sweep stands for."""
        if not self.sweep:
            return [self]
        fields = self.model_dump(exclude_unset=True, exclude={"sweep"}) | {"label": self.label}
        fields["name"] = self.system_class or self.name
        try:
            return [self.parse(each, each["label"]) for each in expand(fields, self.sweep)]
        except InputError as error:
            raise ValueError(str(error)) from None

    @property
    def stages_elsewhere(self) -> tuple[Stage, ...]:
        """The stages whose rows were imported or copied, and are never made in this trial."""
        if self.given is None:
            return ()
        return (
            ("ingest", "retrieve") if self.given == "contexts" else ("ingest", "retrieve", "answer")
        )


class Price(Checked):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(0, ge=0)
    cached_input: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class TieredPrice(Price):
    """Each of the `tiers` holds for the whole of a call with more input tokens than that."""

    tiers: dict[int, Price] = {}


class ListPrice(TieredPrice):
    """A published price."""

    batch: TieredPrice | None = None


class Limits(Checked):
    """What an account may send to one provider."""

    tokens_per_minute: Count | None = None
    requests_per_minute: Count | None = None
    concurrency: Annotated[Count, Field(le=4096)] | None = None


class Workload(Checked):
    """A month in production: its conversations, the questions about each, and what it must meet."""

    conversations: Count
    questions: float = Field(gt=0)
    # Seconds, for the 95th percentile of the searches.
    max_latency: float | None = Field(None, gt=0)
    max_monthly: float | None = Field(None, ge=0)


class Fees(Checked):
    """What a hosted system charges, in US dollars."""

    per_month: float = Field(0, ge=0)
    per_conversation: float = Field(0, ge=0)
    per_question: float = Field(0, ge=0)


class Patience(Checked):
    """How long a call may take and how often it is tried. Times are in seconds."""

    attempts: Count = 5
    first_wait: float = Field(0.5, ge=0)
    model_timeout: float = Field(90, gt=0)
    search_timeout: float = Field(60, gt=0)
    # None: what the adapter asks for.
    add_timeout: float | None = Field(None, gt=0)
    settle_timeout: float = Field(3600, gt=0)
    recall_timeout: float = Field(30, ge=0)
    outage_timeout: float | None = Field(None, ge=0)
    answer_timeout: float = Field(300, gt=0)

    @property
    def outage_seconds(self) -> float:
        """How long an outage is waited out. Unless set, it follows the retries: 300 by default."""
        if self.outage_timeout is not None:
            return self.outage_timeout
        return 600 * self.first_wait if self.attempts > 1 else 0


class OwnVerdict(Checked):
    """The user's score for one row. `answer` is a digest of the answer that it was given for.

    One for a row that a judge has scored is `only_compared` with the judges, and moves no score.
    """

    system: str
    budget: int | None
    run: Count
    question_id: str
    score: float = Field(ge=0, le=1)
    answer: str
    only_compared: bool = False

    @property
    def row(self) -> tuple[str, int | None, int, str]:
        return self.system, self.budget, self.run, self.question_id


class Spec(Checked):
    dataset: str = Field("demo", min_length=1)
    systems: OneOrMany[SystemSpec] = Field(
        tuple(SystemSpec(name=name) for name in DEFAULT_SYSTEMS), min_length=1
    )
    budgets: OneOrMany[int | Literal["vendor"]] = Field((2048,), min_length=1)
    runs: Annotated[Count, Field(le=1000)] = 1
    limit: Count | None = None
    offset: int = Field(0, ge=0, lt=2**31)
    questions: Count | None = None
    categories: OneOrMany[str] = ()
    seed: int = 0
    reader: ModelSpec | None = None
    judge: ModelSpec | None = None
    panel: OneOrMany[ModelSpec] = ()
    protocol: str | None = None
    metrics: dict[str, str] = {}
    prompts: dict[str, str] = {}
    until_settled: bool = False
    margin: float = Field(0.03, gt=0, lt=1)

    concurrency: Annotated[Count, Field(le=4096)] = 16
    ingest_concurrency: Annotated[Count, Field(le=256)] = 4
    max_cost: float | None = Field(None, ge=0)
    prices: dict[str, Price] = {}
    keep_stores: bool = False
    dask: str | None = None
    patience: Patience = Patience()
    tokens_per_minute: Count | None = None
    requests_per_minute: Count | None = None
    limits: dict[str, Limits] = {}
    batch: bool = False
    workload: Workload | None = None
    fees: dict[str, Fees] = {}
    fallback_judge: ModelSpec | None = None
    verdicts: tuple[OwnVerdict, ...] = ()
    set_aside: OneOrMany[str] = ()

    @field_validator("budgets", mode="before")
    @classmethod
    def _tokens_or_vendor(cls, value: object) -> object:
        budgets: list[int | str] = []
        for budget in value if isinstance(value, list | tuple) else [value]:
            text = str(budget).strip().lower()
            if text != "vendor" and not (text.isdecimal() and 0 < int(text) < 2**29):
                raise ValueError(f'"{budget}" is not a positive number of tokens or "vendor"')
            budgets.append(text if text == "vendor" else int(text))
        return tuple(dict.fromkeys(budgets))

    @field_validator("categories")
    @classmethod
    def _in_one_order(cls, categories: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(set(categories)))

    @field_validator("systems")
    @classmethod
    def _one_entry_a_label(cls, systems: tuple[SystemSpec, ...]) -> tuple[SystemSpec, ...]:
        by_label: dict[str, SystemSpec] = {}
        for system in (entry for each in systems for entry in each.entries()):
            if by_label.setdefault(system.label, system) != system:
                raise ValueError(f'two systems are labelled "{system.label}". Give each a label')
        return tuple(by_label.values())

    @property
    def judges(self) -> list[ModelSpec]:
        """The judge, and then the panel."""
        return [model for model in (self.judge, *self.panel) if model]

    @property
    def models(self) -> list[ModelSpec]:
        """The reader and the judges."""
        return [self.reader, *self.judges] if self.reader else self.judges

    def system(self, label: str) -> SystemSpec:
        return next(system for system in self.systems if system.label == label)

    def limits_of(self, provider: str) -> Limits:
        """The provider's own entry in `limits`, and for the rest what is set for every provider."""
        own = self.limits.get(provider, Limits())
        return Limits(**{name: value or getattr(self, name) for name, value in own})

    def budgets_of(self, system: SystemSpec) -> tuple[int | None, ...]:
        """None stands for `vendor`, and for a system that takes no budget."""
        if not system.traits.takes_budget:
            return (None,)
        return tuple(None if budget == "vendor" else budget for budget in self.budgets)

    def runs_of(self, system: SystemSpec) -> range:
        return range(1, (system.given_runs or self.runs) + 1)
