"""What a results folder says about itself, in `trial.json`."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from .remedy import Argument, Finish
from .spec import Spec
from .spec.parts import ListPrice

FORMAT_VERSION = 3
# The edition of the rules by which answers are graded and entries are tested.
RULES = 2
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
    # Its name in the registry, if that is not simply its `format`.
    benchmark: str | None = None
    # Whether its times were read with zones other than UTC, which move their order and their days.
    has_zones: bool = False


class ProtocolInfo(BaseModel):
    name: str
    prompt_hashes: dict[str, str]
    departures: list[str] = []
    rules: int = RULES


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


class Unrecorded(BaseModel):
    """The conditions that an older release kept in its code. `upgrade` states them."""

    # By label: the fields that make an entry behave today as it did then.
    entries: dict[str, dict[str, Any]] = {}
    # The share of an entry's rows on which the reader may have failed in a verified trial.
    reader_failures: float = 0
    prices_dated: str | None = None
    # Its histories may have been read otherwise than today, in ways that its rows can't show.
    other_reading: bool = False


class Metadata(BaseModel):
    # A field that only an older release wrote is saved again, so that `upgrade` still finds it.
    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    # Stands for the ways of reading a dataset and of scoring that the trial began with.
    begun_in_format: int = FORMAT_VERSION
    # How its contexts were counted and cut. Without a default, no older report passes as today's.
    token_count: str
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
    # `packages` and `git_commit` are the first attempt's.
    attempts: list[AttemptInfo] = []
    # By label: a digest of each of the user's own files behind that system.
    code: dict[str, dict[str, str]] = {}
    # The arguments with which the last attempt named that code, or a server's command.
    named_by: tuple[Argument, ...] = ()
    # By label: a digest of each other file that its code or options name, such as a prompt.
    data_files: dict[str, dict[str, str]] = {}
    # By label: a digest of each template with which the reader's model searches or writes it.
    tool_prompts: dict[str, dict[str, str]] = {}
    # By label: when its first rows were made, if that is known better than by `created`.
    measured: dict[str, datetime] = {}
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
    unrecorded: Unrecorded = Field(default_factory=Unrecorded, exclude=True)

    @property
    def spec_as_run(self) -> Spec:
        """The spec to run and to show. Shards are keyed by `spec`, which is what was asked for."""
        fields = self.unrecorded.entries
        systems = tuple(s.model_copy(update=fields.get(s.label)) for s in self.spec.systems)
        return self.spec.model_copy(update={"systems": systems}) if fields else self.spec

    @property
    def former(self) -> bool:
        """Whether the trial began under earlier rules, which it keeps."""
        return self.protocol.rules < RULES

    @property
    def command(self) -> str:
        """The command that makes and resumes such a trial."""
        return "run" if self.kind == "benchmark" else self.kind

    def how_to_finish(self, folder: Path | str) -> Finish:
        lead_in = "If you trust the code that this names, run" if self.named_by else "Run"
        return Finish(self.command, str(folder), self.named_by, lead_in)
