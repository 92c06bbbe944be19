"""A system's entry in a spec."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    model_validator,
)

from ..errors import InputError
from ..rows import Stage
from .checked import Checked, Count
from .sweeps import expand
from .traits import OWN_READER, Traits, traits_of

Roles = Literal["first-is-user", "second-is-user", "all-user"]
IngestUnit = Literal["turn", "pair", "session"]
StoreLayout = Literal["one", "per-speaker"]
# A trial writes down an adapter's recommendation of these only where it is another.
_AS_IF_UNSET = (("stores", "one"), ("own_reader", False))
SWEEP_FIELDS = {"sweep", "sweep_of", "swept"}
# How the name of a class that was given to `memtrial.run` begins.
IN_PYTHON = "<python"


def name_of_class(system: type, namesakes: int = 0) -> str:
    """`namesakes` counts the other classes of its name that come before it in the spec."""
    return f"{IN_PYTHON}{f' {namesakes + 1}' if namesakes else ''}>:{system.__name__}"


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
