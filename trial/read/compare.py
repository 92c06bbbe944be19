"""Comparing the results folders of benchmarks."""

from collections.abc import Sequence

from ...scoring.decisions.comparison import Comparison, compare, differences, require_comparable
from ...scoring.decisions.matching import Side
from ...scoring.statistics.sample import read_sample
from .kind import Place
from .trial import Trial


def compare_trials(
    paths: Sequence[Place], force: bool = False, min_drop: float = 0.0
) -> Comparison:
    """The first trial is the baseline. Given alone, its systems are compared with each other.

    A regression is a drop that is significant and larger than `min_drop`.
    """
    trials = [Trial(path) for path in paths]
    summaries = [trial.summary() for trial in trials]
    forced = []
    for trial, summary in zip(trials[1:], summaries[1:], strict=True):
        if found := ", ".join(differences(summaries[0], summary)):
            forced.append(f"{trials[0].path} and {trial.path} differ in {found}")
    require_comparable(forced, force)
    sides = [
        Side(
            str(trial.path),
            summary,
            read_sample(trial.connection, summaries[0].headline, trial.aggregate.alpha),
            {tally.key: tally.outage for tally in trial.aggregate.tallies if tally.outage},
        )
        for trial, summary in zip(trials, summaries, strict=True)
    ]
    return compare(sides, forced, min_drop)
