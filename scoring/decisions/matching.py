"""Which entries of two trials, or of one, are compared, and on which questions."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ...core.errors import InputError
from ..statistics.estimates import Clusters, Values
from ..statistics.sample import Sample
from ..summary import Key, Summary, key_name


@dataclass(frozen=True, eq=False)
class Side:
    """A trial. `outages` gives the reason for each entry that failed too often to be ranked."""

    name: str
    summary: Summary
    sample: Sample
    outages: dict[Key, str]


@dataclass(frozen=True)
class Match:
    """Two entries on the questions that they share, which are at `places` in the baseline."""

    trial_b: Side
    a: Key
    b: Key
    places: Clusters
    values_a: Values
    values_b: Values
    clusters: Clusters

    @property
    def change(self) -> Values:
        return self.values_b - self.values_a


def matches(base: Side, side: Side, warnings: list[str]) -> Iterator[Match]:
    where = {id: place for place, id in enumerate(side.sample.question_ids)}
    shared = [(n, where[id]) for n, id in enumerate(base.sample.question_ids) if id in where]
    places_a, places_b = np.array(shared, dtype=np.intp).reshape(-1, 2).T
    if len(shared) < max(len(where), len(base.sample.question_ids)):
        warnings.append(
            f"{base.name} and {side.name} have different questions. Only the {len(shared):,} that "
            "they share are compared."
        )
    keys = _within(base) if side is base else _across(base, side)
    for each, used in ((base, {a for a, _ in keys}), (side, {b for _, b in keys})):
        if side is not base and (alone := [key for key in each.sample.values if key not in used]):
            warnings.append(
                f"Only in {each.name}, so not compared: {', '.join(map(key_name, alone))}."
            )
    for a, b in keys:
        values = base.sample.means(a)[places_a], side.sample.means(b)[places_b]
        yield Match(side, a, b, places_a, *values, base.sample.clusters[places_a])


def _within(side: Side) -> list[tuple[Key, Key]]:
    """Entries at the same budget. One that takes no budget meets every other."""
    spec = side.summary.metadata.spec
    free = {system.label for system in spec.systems if not system.traits.takes_budget}
    keys = [
        (a, b)
        for a, b in combinations(side.sample.values, 2)
        if a[1] == b[1] or a[0] in free or b[0] in free
    ]
    if len(spec.systems) < 2:
        raise InputError(f"{side.name} has one system. Name a second trial to compare it with.")
    return keys


def _across(base: Side, side: Side) -> list[tuple[Key, Key]]:
    ours, theirs = base.sample.values, side.sample.values
    if len(base.summary.systems) == len(side.summary.systems) == 1:
        lone = len(ours) == len(theirs) == 1
        keys = [(a, b) for a in ours for b in theirs if lone or a[1] == b[1]]
    else:
        keys = [(key, key) for key in ours if key in theirs]
    if not keys:
        raise InputError(
            f"{base.name} and {side.name} have no system and budget in common: "
            f"{', '.join(map(key_name, ours))} against {', '.join(map(key_name, theirs))}."
        )
    return keys
