"""The spec: one validated object holding everything that can change a result."""

# The parts that it is made of are imported from here too.
# mypy: implicit-reexport
from typing import Any, Literal

from pydantic import Field, field_validator

from .parts import (
    Checked,
    Count,
    Fees,
    Limits,
    ModelSpec,
    OneOrMany,
    Patience,
    Price,
    Workload,
    key,
)
from .system_spec import SystemSpec

DEFAULT_SYSTEMS = ("none", "window", "bm25", "bm25-context", "oracle")
# These move no score, so they may change when a trial is resumed.
FREE_FIELDS = (
    *("concurrency", "ingest_concurrency", "max_cost", "prices", "keep_stores", "dask", "patience"),
    *("tokens_per_minute", "requests_per_minute", "limits", "batch", "workload", "fees"),
)
# The ways to finish a trial that a judge or a reader cannot. A folder keeps them once they are set.
FINISHING_FIELDS = ("fallback_judge", "verdicts", "set_aside")
# The `metric` of a row that the user has judged.
OWN_VERDICT = "user_verdict"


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
    """What the user asked for. `rescore` writes the last three fields, and a user the others."""

    dataset: str = key("demo", "A dataset's name, or its file or folder.", min_length=1)
    systems: OneOrMany[SystemSpec] = key(
        tuple(SystemSpec(name=name) for name in DEFAULT_SYSTEMS),
        "The systems, each as a name such as bm25, file.py:Class or package.module:Class.",
        min_length=1,
    )
    budgets: OneOrMany[int | Literal["vendor"]] = key(
        (2048,), 'The most tokens of context for a question, or "vendor": as shipped.', min_length=1
    )
    runs: Count = key(1, "Independent passes: 1 gives a direction, 10 is for publication.", le=1000)
    limit: Count | None = key(None, "Use only this many conversations.")
    offset: int = key(0, "Skip this many conversations first.", ge=0, lt=2**31)
    questions: Count | None = key(None, "Questions per conversation, stratified by category.")
    categories: OneOrMany[str] = key((), "Use only the questions of these categories or roll-ups.")
    seed: int = key(0, "Chooses the sample of questions, and the order for until_settled.")
    reader: ModelSpec | None = key(None, "The model that answers, as PROVIDER:MODEL.")
    judge: ModelSpec | None = key(None, "The model that grades, as PROVIDER:MODEL.")
    panel: OneOrMany[ModelSpec] = key((), "Further judges, which vote with the first.")
    protocol: str | None = key(None, "How answers are asked for and graded, such as strict.")
    metrics: dict[str, str] = key({}, "By category, a grader in place of the protocol's.")
    prompts: dict[str, str] = key({}, "By name, a prompt of your own: its text, or {file: PATH}.")
    until_settled: bool = key(False, "Add conversations only until the ranking is settled.")
    margin: float = key(0.03, "A difference too small for until_settled to go on for.", gt=0, lt=1)
    tools: bool = key(False, "Let the reader search by itself, as an agent does.")
    max_tool_calls: Count = key(8, "The most tool calls for a question.", le=1000)

    concurrency: Count = key(16, "The most model calls in flight to each provider.", le=4096)
    ingest_concurrency: Count = key(4, "How many conversations a system works on at once.", le=256)
    max_cost: float | None = key(None, "Stop once this many US dollars are spent.", ge=0)
    prices: dict[str, Price] = key({}, "By model, a price in place of its list price.")
    keep_stores: bool = key(False, "Keep the stores after the trial, until memtrial clean.")
    dask: str | None = key(None, 'Run the tasks on Dask: a scheduler\'s address, or "local".')
    patience: Patience = key(Patience(), "How long a call may take, and how often it is tried.")
    tokens_per_minute: Count | None = key(None, "The account's token limit, for each provider.")
    requests_per_minute: Count | None = key(None, "The account's request limit, for each provider.")
    limits: dict[str, Limits] = key({}, "By provider, a concurrency and rate limits of its own.")
    batch: bool = key(False, "Use the provider's batch API: half the price, but it may take a day.")
    workload: Workload | None = key(None, "The month in production to recommend a system for.")
    fees: dict[str, Fees] = key({}, "By label, what a hosted system charges.")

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

    @field_validator("max_cost", mode="before")
    @classmethod
    def _inf_is_no_cap(cls, value: object) -> object:
        return None if str(value) == "inf" else value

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
    def keys_set(self) -> dict[str, Any]:
        """The keys that were given, with their values."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    @property
    def judges(self) -> list[ModelSpec]:
        """The judge, and then the panel."""
        return [model for model in (self.judge, *self.panel) if model]

    @property
    def models(self) -> list[ModelSpec]:
        """The reader and the judges."""
        return [self.reader, *self.judges] if self.reader else self.judges

    @property
    def model_names(self) -> tuple[str, str]:
        """What to call the reader and the judge, also where the spec names none."""
        judges = " + ".join(model.model for model in self.judges)
        return self.reader.model if self.reader else "extractive", judges or "none (F1)"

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

    def tool_calls_of(self, system: SystemSpec) -> int:
        """The most that the reader may make for a question. 0 if the entry is searched for it."""
        by_default = self.tools and not system.traits.ignores_query
        is_asked = by_default if system.tools is None else system.tools
        return self.max_tool_calls if is_asked and system.traits.takes_budget else 0

    def runs_of(self, system: SystemSpec) -> range:
        return range(1, (system.given_runs or self.runs) + 1)
