"""A system's entry in a spec: its knobs, its traits, and the entries that its sweep stands for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import JsonValue, ModelWrapValidatorHandler, model_validator

from ..errors import suggest
from ..rows import StageName
from .parts import Checked, Count, key

Roles = Literal["first-is-user", "second-is-user", "all-user"]
IngestUnit = Literal["turn", "pair", "session"]
StoreLayout = Literal["one", "per-speaker"]
# A trial writes down an adapter's recommendation of these only where it is another.
_AS_IF_UNSET = (("stores", "one"), ("own_reader", False), ("model_writes", False))
SWEEP_FIELDS = {"sweep", "sweep_of", "swept"}
KNOBS = ("top_k", "rerank", "roles", "unit", "stores", "own_reader", "tools", "model_writes")
OPTION = "options."
MOST_ENTRIES = 100
# How the name of a class that was given to `memtrial.run` begins.
IN_PYTHON = "<python"


@dataclass(frozen=True)
class Traits:
    """What a system is, as far as the harness must know without loading its adapter.

    A reference line is shown beside the ranking, and `reference_line` says what it stands for.
    `delivers` is what reaches the reader. Only with "evidence" is a system told the evidence.
    """

    reference_line: str = ""
    takes_budget: bool = True
    imported: bool = False
    # Its reader is asked to answer from what it knows, and not to decline.
    closed_book: bool = False
    delivers: Literal["matches", "nothing", "everything", "evidence", "answers"] = "matches"
    needs_tools: bool = False
    # It returns the same whatever is asked, so tools would only hold it back.
    ignores_query: bool = False
    # The reader's model writes its store, to the size of the budget.
    is_summary: bool = False

    @property
    def practical(self) -> bool:
        """Whether anybody could use it as a memory."""
        return self.delivers in ("matches", "everything", "answers")


# The name in a spec of answers or contexts that were made elsewhere.
IMPORTED = "imported"
# They go by a system's registered name, so no adapter file can ask for the evidence.
_TRAITS = {
    "none": Traits("has no context", takes_budget=False, delivers="nothing"),
    "closed-book": Traits(
        "has no context and is asked to answer anyway",
        takes_budget=False,
        closed_book=True,
        delivers="nothing",
    ),
    "full": Traits("has the whole conversation", takes_budget=False, delivers="everything"),
    "oracle": Traits("is handed the evidence", takes_budget=False, delivers="evidence"),
    "files": Traits(needs_tools=True),
    "summary": Traits(ignores_query=True, is_summary=True),
    "window": Traits(ignores_query=True),
    IMPORTED: Traits(takes_budget=False, imported=True),
}
_ORDINARY = Traits()
_OWN_READER = Traits(takes_budget=False, delivers="answers")


def name_of_class(system: type, namesakes: int = 0) -> str:
    """`namesakes` counts the other classes of its name that come before it in the spec."""
    return f"{IN_PYTHON}{f' {namesakes + 1}' if namesakes else ''}>:{system.__name__}"


class SystemSpec(Checked):
    """A system and how it is used. A knob left at None takes the adapter's recommendation."""

    bare_key = "name"
    name: str = key(..., "A system's name, file.py:Class or package.module:Class.", min_length=1)
    label: str = key("", "Its name in the results: by default the adapter's.", max_length=200)
    options: dict[str, JsonValue] = key({}, "The adapter's own settings.")
    roles: Roles | None = key(None, "Which of the speakers is sent as the user.")
    unit: IngestUnit | None = key(None, "How much of a conversation goes into each write.")
    stores: StoreLayout | None = key(None, "One store for a conversation, or one for each speaker.")
    top_k: Count | None = key(None, "The most memories to return: by default a budget's worth.")
    rerank: str | None = key(None, "A cross-encoder that reorders the memories.")
    own_reader: bool | None = key(None, "Whether it answers by itself, in place of the reader.")
    tools: bool | None = key(None, "Whether the reader searches it: by default as in the trial.")
    model_writes: bool | None = key(None, "Whether the reader's model writes it, with its tools.")
    sweep: dict[str, list[JsonValue]] = key({}, "By key or options.NAME, the values to try.")
    # A spec holds an entry for each combination of a sweep, with the sweep's label and the values.
    sweep_of: str | None = None
    swept: dict[str, JsonValue] = {}
    # Set by `import` and `rescore`: what was made elsewhere and is never computed here.
    given: Literal["contexts", "answers", "scores"] | None = None
    given_runs: Count | None = None
    _class: type | None = None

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
        return _OWN_READER if self.own_reader else _TRAITS.get(self.name, _ORDINARY)

    @property
    def is_written_by_model(self) -> bool:
        return bool(self.model_writes) or self.traits.is_summary

    @property
    def identity(self) -> dict[str, object]:
        """All of the entry that can move a score. Where an adapter file is kept cannot."""
        fields = self.model_dump(exclude_defaults=True, exclude=SWEEP_FIELDS)
        fields["name"] = Path(self.name).name
        return {name: value for name, value in fields.items() if (name, value) not in _AS_IF_UNSET}

    def entries(self) -> "list[SystemSpec]":
        """Itself, or one for each combination of its sweep, with a label that names the values."""
        if not self.sweep:
            return [self]
        _check_sweep(self.sweep)
        entries = []
        for values in product(*self.sweep.values()):
            swept = dict(zip(self.sweep, values, strict=True))
            fields = self.model_dump(exclude_unset=True, exclude={"sweep"})
            for name, value in swept.items():
                fields = _with(fields, name.split("."), value)
            label = f"{self.label} {setting_names(swept)}"
            fields |= {"label": label, "sweep_of": self.label, "swept": swept}
            entries.append(self.parse(fields | {"name": self._class or self.name}, label))
        return entries

    @property
    def stages_elsewhere(self) -> tuple[StageName, ...]:
        """The stages whose rows were imported or copied, and are never made in this trial."""
        searched: tuple[StageName, ...] = ("ingest", "retrieve") if self.given else ()
        return (*searched, "answer") if self.given in ("answers", "scores") else searched


def _check_sweep(sweep: Mapping[str, Sequence[object]]) -> None:
    for name, values in sweep.items():
        if name not in KNOBS and not (name.startswith(OPTION) and all(name.split("."))):
            hint = f'{suggest(name, KNOBS)} For an option of the adapter, write "{OPTION}{name}".'
            raise ValueError(f'sweep: "{name}" can\'t be swept.{hint}')
        if not values:
            raise ValueError(f"sweep: {name} has no values")
    if (size := prod(map(len, sweep.values()))) > MOST_ENTRIES:
        raise ValueError(f"sweep: {size:,} combinations are more than the limit of {MOST_ENTRIES}")


def setting_names(swept: Mapping[str, object]) -> str:
    return " ".join(f"{key_name(key)}={value_name(value)}" for key, value in swept.items())


def key_name(key: str) -> str:
    """An option goes by its own name, unless a knob has that too."""
    return key if (name := key.removeprefix(OPTION)) in KNOBS else name


def value_name(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _with(fields: object, path: Sequence[str], value: object) -> dict[str, Any]:
    known, (name, *rest) = fields if isinstance(fields, dict) else {}, path
    return known | {name: _with(known.get(name), rest, value) if rest else value}
