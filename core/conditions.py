"""A trial's conditions, which are all that can move a score, and how two trials' differ.

This is the one answer to "is this the same trial?". What a difference means is the caller's policy:
a resume refuses it, `--from` redoes the stages that it touches, and `compare` asks for `--force`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .digest import digest
from .metadata import Metadata
from .rows import QuestionRow, StageName
from .spec import Spec, SystemSpec

# The keys of a spec that choose a dataset's questions.
SELECTION = ("limit", "offset", "questions", "categories", "seed", "until_settled")
# The condition that stands for a release's ways of reading a dataset.
FORMAT = "format"
TOKEN_COUNT = "token count"
SCORING_RULES = "scoring rules"
# With its name after it, a file that a system reads.
DATA_FILE = "file "


@dataclass(frozen=True)
class Condition:
    """One thing that scores depend on. Two are the same if `value` and `title` are.

    `stage` is the first whose rows depend on it. It is None for one that decides only which rows
    there are, as the number of runs does. `keys` are those of a spec that can change it.
    """

    value: Any
    stage: StageName | None
    keys: tuple[str, ...] = field(default=(), compare=False)
    # A short name for the value, such as a model's without its settings.
    title: str = ""
    # False if no system of the trial is subject to it, as imported answers are not to a reader.
    applies: bool = field(default=True, compare=False)
    # The label of the one system that it is about.
    system: str | None = None
    # How to write the value, where JSON would not do.
    text: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.text or json.dumps(self.value)


@dataclass(frozen=True)
class Difference:
    """A condition that two trials both have, with different values."""

    name: str
    before: Condition
    after: Condition

    @property
    def stage(self) -> StageName | None:
        return self.before.stage

    @property
    def system(self) -> str | None:
        return self.before.system

    @property
    def applies(self) -> bool:
        return self.before.applies and self.after.applies

    def __str__(self) -> str:
        """Such as `protocol (strict against mem0)`."""
        if self.before.title != self.after.title:
            return f"{self.name} ({self.before.title} against {self.after.title})"
        name = f"{self.name} settings" if self.before.title else self.name
        return f"{name} ({self.before} against {self.after})"


@dataclass(frozen=True)
class Conditions:
    """By name. One that is not known, such as a version that was never reported, is left out."""

    named: Mapping[str, Condition]

    @classmethod
    def of(cls, metadata: Metadata, questions: Sequence[QuestionRow] = ()) -> Self:
        """Those of a trial. With its `questions`, they also say which were selected."""
        spec = metadata.spec
        named = _of_data(metadata) | _of_protocol(metadata) | _of_models(metadata) | _of_size(spec)
        named["tools"] = Condition(spec.tools, "retrieve", ("tools",))
        if any(map(spec.tool_calls_of, spec.systems)):
            keys = ("max_tool_calls",)
            named["max_tool_calls"] = Condition(spec.max_tool_calls, "retrieve", keys)
        if questions:
            named["selected questions"] = _selected(spec, questions)
        for entry in spec.systems:
            named |= cls.of_system(entry).named
            for name, hashed in metadata.tool_prompts.get(entry.label, {}).items():
                named[f"{name} prompt of {entry.label}"] = Condition(hashed, "retrieve")
        return cls(named)

    @classmethod
    def of_system(
        cls,
        entry: SystemSpec,
        code: Mapping[str, str] | None = None,
        versions: Sequence[str] = (),
        data: Mapping[str, str] = {},
    ) -> Self:
        """Those of one entry. `code` and `data` have a digest of each file behind it."""
        label = entry.label
        named = {f"system {label}": Condition(entry.identity, "ingest", ("systems",), system=label)}
        if code is not None:
            named["code"] = Condition(dict(code), "ingest", system=label)
        named |= {DATA_FILE + f: Condition(v, "ingest", system=label) for f, v in data.items()}
        if versions:
            text = ", ".join(versions)
            named["version"] = Condition(sorted(versions), "ingest", system=label, text=text)
        return cls(named)

    def differences(self, other: "Conditions") -> list[Difference]:
        """What is otherwise in `other`. A system that only one of the two has is no difference."""
        found = {
            name: Difference(name, ours, other.named[name])
            for name, ours in self.named.items()
            if other.named.get(name, ours) != ours
        }
        # Another protocol has other prompts as a matter of course, as other rules do for a judge.
        return [
            difference
            for name, difference in found.items()
            if not (name.startswith("prompts.") and "protocol" in found)
            if not (name == "prompts.judge" and SCORING_RULES in found)
        ]


def edited_files(code: Difference) -> list[str]:
    """The names of the files in which two versions of a system's code or data differ."""
    if code.name.startswith(DATA_FILE):
        return [code.name.removeprefix(DATA_FILE)]
    if code.name != "code":
        return []
    before, after = code.before.value, code.after.value
    return sorted(file for file in before | after if before.get(file) != after.get(file))


def as_read(row: QuestionRow) -> tuple[object, ...]:
    """What a question's row shows of its dataset. Two releases may read one file differently."""
    # `is_list` only chooses a formula, and is not recorded in every format.
    question = replace(row.as_question(), is_list=False)
    return question, tuple(row.evidence), tuple(row.speakers), row.last_date


def _of_data(metadata: Metadata) -> dict[str, Condition]:
    sha256, has_zones = metadata.dataset.sha256, metadata.dataset.has_zones
    text = f"SHA-256 {sha256[:12]} of {metadata.dataset.name}" + " with time zones" * has_zones
    return {
        "dataset": Condition((sha256, has_zones), "ingest", ("dataset",), text=text),
        FORMAT: Condition(metadata.begun_in_format, "retrieve"),
        TOKEN_COUNT: Condition(metadata.token_count, "retrieve", text=metadata.token_count),
    }


def _of_protocol(metadata: Metadata) -> dict[str, Condition]:
    name = metadata.protocol.name
    named = {
        "protocol": Condition(name, "answer", ("protocol",), title=name),
        "metrics": Condition(metadata.spec.metrics, "judge", ("metrics", "protocol")),
    }
    if metadata.kind == "benchmark":
        rules = metadata.protocol.rules
        named[SCORING_RULES] = Condition(rules, "judge", text=f"edition {rules}")
    for prompt, hashed in metadata.protocol.prompt_hashes.items():
        stage: StageName = "answer" if prompt == "reader" else "judge"
        keys = ("prompts", "protocol")
        named[f"prompts.{prompt}"] = Condition(hashed, stage, keys, text=hashed[:12])
    return named


def _of_models(metadata: Metadata) -> dict[str, Condition]:
    """A model's value is the settings that it was really sent, or else those of its spec."""
    spec, (reader, judge) = metadata.spec, metadata.spec.model_names
    asked = [model.model_dump(exclude_none=True) for model in spec.models]
    # A replay records what its original's reader was sent, whatever its own spec is changed to.
    reading = metadata.models.get("reader", {}) | asked[0] if spec.reader else None
    judging = [sent for role, sent in metadata.models.items() if role != "reader"]
    judging = judging or asked[bool(spec.reader) :]
    read_here = [s for s in spec.systems if not s.traits.imported or s.given == "contexts"]
    has_reader = any(not system.own_reader for system in read_here)
    if not (spec.reader or has_reader):
        reader = "the systems' own" if read_here else "imported"
    has_judge = any(system.given != "scores" for system in spec.systems)
    judge = judge if has_judge else "imported"
    named = {
        "reader": Condition(reading, "answer", ("reader",), reader, has_reader),
        "judge": Condition(judging or None, "judge", ("judge", "panel"), judge, has_judge),
    }
    if spec.fallback_judge:
        settings = spec.fallback_judge.model_dump(exclude_none=True)
        named["fallback_judge"] = Condition(settings, "judge", ("fallback_judge",))
    return named


def _of_size(spec: Spec) -> dict[str, Condition]:
    """Those that decide which rows there are."""
    keys = spec.model_dump(mode="json", include={*SELECTION, "margin"})
    has_budgets = any(system.traits.takes_budget for system in spec.systems)
    has_runs = any(not system.given_runs for system in spec.systems)
    return {key: Condition(value, None, (key,)) for key, value in keys.items()} | {
        "budgets": Condition(sorted(spec.budgets, key=str), None, ("budgets",), "", has_budgets),
        "runs": Condition(spec.runs, None, ("runs",), "", has_runs),
    }


def _selected(spec: Spec, questions: Sequence[QuestionRow]) -> Condition:
    """Different keys may select the same questions, so the questions themselves are the value."""
    keys = spec.model_dump(mode="json", include=set(SELECTION), exclude_defaults=True)
    value = digest([as_read(row) for row in sorted(questions, key=lambda row: row.question_id)])
    text = f"{len(questions):,} ({json.dumps(keys) if keys else 'all'}, {value[:6]})"
    return Condition(value, None, (*SELECTION, "dataset", "protocol"), text=text)
