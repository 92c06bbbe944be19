"""What a results folder says about itself, in `trial.json`."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from .spec import ListPrice, Spec

FORMAT_VERSION = 2
KindName = Literal["benchmark", "rank", "probe"]
Recommendable = Literal["stores", "own_reader"]


class DatasetInfo(BaseModel):
    """The dataset of a trial. The counts are of all of it, not only of what was selected."""

    name: str
    format: str
    sha256: str
    conversations: int
    questions: int
    note: str = ""
    # Its name in the registry. Format 1 recorded only the `format`.
    benchmark: str | None = None


class ProtocolInfo(BaseModel):
    name: str
    prompt_hashes: dict[str, str]
    departures: list[str] = []


class AttemptInfo(BaseModel):
    """When one go at a trial began, and with what software."""

    started: datetime
    packages: dict[str, str]
    git_commit: str | None = None


class CarriedFrom(BaseModel):
    """An earlier trial's id and its folder's name, and the systems whose rows it gave."""

    trial: str
    name: str
    created: datetime
    systems: list[str]


class Claim(BaseModel):
    """The score that `source` states for imported answers, and its publisher's models."""

    score: float = Field(ge=0, le=1)
    source: str
    reader: str = ""
    judge: str = ""
    note: str = ""


class KnownErrata(BaseModel):
    """The questions whose answer key is wrong, according to `credit`."""

    question_ids: list[str]
    credit: str


class Settling(BaseModel):
    """The planned looks of `until_settled`, as numbers of conversations, and the last one taken.

    `outcome` says why the trial ended there, once it has.
    """

    looks: list[int]
    reached: int = 0
    outcome: str | None = None


class Metadata(BaseModel):
    format_version: int = FORMAT_VERSION
    # A trial keeps the prompts and the ways of counting that it began with.
    begun_in_format: int = 1
    id: str
    kind: KindName = "benchmark"
    spec: Spec
    dataset: DatasetInfo
    protocol: ProtocolInfo
    # The settings that were really sent to the reader and the judge, by role.
    models: dict[str, dict[str, str | float | int]] = {}
    packages: dict[str, str]
    git_commit: str | None = None
    created: datetime
    finished: datetime | None = None
    # The id of the trial whose stored answers or contexts this one replays.
    replay_of: str | None = None
    carried_from: list[CarriedFrom] = []
    # `packages` and `git_commit` are the first attempt's. Format 1 recorded no others.
    attempts: list[AttemptInfo] = []
    # By label: a digest of each of the user's own files behind that system.
    code: dict[str, dict[str, str]] = {}
    # By label: the keys of an entry that were left open, and hold its adapter's recommendation.
    recommended: dict[str, list[Recommendable]] = {}
    # The list prices of the trial's models, from the day on which each was first used.
    prices: dict[str, ListPrice | None] = {}
    # The first conversation of each group, where the selection alone does not give them.
    groups: list[str] = []
    settling: Settling | None = None
    # For imported answers: what their publishers state, by label, and the published errata.
    claims: dict[str, Claim] = {}
    errata: KnownErrata | None = None
    # The labels of the systems that were begun in format 1, and keep the defaults of then.
    format_1_systems: list[str] = []

    @model_validator(mode="after")
    def _note_format_1_systems(self) -> Self:
        if self.format_version == 1:
            self.format_1_systems = [system.label for system in self.spec.systems]
        return self

    @property
    def command(self) -> str:
        """The command that makes and resumes such a trial."""
        return "run" if self.kind == "benchmark" else self.kind
