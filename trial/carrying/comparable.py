"""Whether several trials can stand on one leaderboard."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from ...core.digest import digest
from ...core.errors import InputError
from .source import Source, content, judges

SELECTION = ("limit", "offset", "questions", "categories", "seed", "until_settled")
# The keys of a spec by which a request can settle a condition, if that is not just its name.
_SETTLED_BY = {
    "selected questions": (*SELECTION, "dataset", "protocol"),
    "judge": ("judge", "panel"),
    "prompts": ("prompts", "protocol"),
    "metrics": ("metrics", "protocol"),
}


def conditions(source: Source) -> dict[str, object]:
    """What its scores depend on. One that no system of it is subject to is left out."""
    metadata, spec = source.metadata, source.spec
    selection = spec.model_dump(mode="json", include=set(SELECTION), exclude_defaults=True)
    found: dict[str, object] = {
        "dataset": f"SHA-256 {metadata.dataset.sha256[:12]}",
        "protocol": metadata.protocol.name,
        "prompts": {name: text[:12] for name, text in metadata.protocol.prompt_hashes.items()},
        "metrics": spec.metrics,
        "judge": judges(metadata),
        "selected questions": _Selected(
            selection, len(source.questions), digest(sorted(map(content, source.questions)))
        ),
    }
    if spec.fallback_judge:
        found["fallback_judge"] = spec.fallback_judge.model_dump(exclude_none=True)
    if any(not each.traits.imported or each.given == "contexts" for each in spec.systems):
        found["reader"] = metadata.models.get("reader", "extractive")
    if any(each.traits.takes_budget for each in spec.systems):
        found["budgets"] = sorted(spec.budgets, key=str)
    if any(not each.given_runs for each in spec.systems):
        found["runs"] = spec.runs
    return found


def require_comparable(sources: Sequence[Source], asked: Collection[str]) -> None:
    """A condition may differ only if the request sets it: `asked` are the keys that it sets."""
    first: dict[str, tuple[Source, object]] = {}
    differences: dict[str, str] = {}
    for source in sources:
        for name, value in conditions(source).items():
            other, theirs = first.setdefault(name, (source, value))
            if value != theirs and not any(key in asked for key in _SETTLED_BY.get(name, [name])):
                differences[name] = f"{_shown(theirs)} in {other}, {_shown(value)} in {source}"
    if differences:
        listed = "".join(f"\n  {name}: {text}" for name, text in differences.items())
        raise InputError(
            f"These trials are not comparable:{listed}\nGive the option that they differ in, and "
            "what does not match it is done again. memtrial plan says what that costs."
        )


def require_one_meaning(label: str, sources: Sequence[Source]) -> None:
    holders = [source for source in sources if label in source.entries]
    for source in holders[1:]:
        for difference in _differences(label, holders[0], source):
            raise InputError(
                f'"{label}" is one system in {holders[0]} and another in {source}: {difference}. '
                "Leave it out with -s, or set the two side by side with memtrial compare."
            )


def _differences(label: str, one: Source, other: Source) -> Iterator[str]:
    ours, theirs = (each.as_run(label).identity for each in (one, other))
    if ours != theirs:
        yield f"{_shown(ours)} against {_shown(theirs)}"
    if one.entries[label].given and one.metadata.id != other.metadata.id:
        yield "each has rows that were made elsewhere"
    before, after = (each.metadata.code.get(label) for each in (one, other))
    if before and after and before != after:
        files = sorted(file for file in before | after if before.get(file) != after.get(file))
        yield f"its code differs in {', '.join(files)}"
    first, second = (each.identities.versions(label) for each in (one, other))
    if first and second and first != second:
        yield f"its version is {', '.join(first)} against {', '.join(second)}"


@dataclass(frozen=True)
class _Selected:
    """Different keys may select the same questions."""

    keys: dict[str, object] = field(compare=False)
    count: int
    digest: str

    def __str__(self) -> str:
        return f"{self.count:,} ({_shown(self.keys) if self.keys else 'all'}, {self.digest[:6]})"


def _shown(value: object) -> str:
    return str(value) if isinstance(value, str | _Selected) else json.dumps(value)
