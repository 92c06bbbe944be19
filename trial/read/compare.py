"""Comparing results folders."""

from collections.abc import Sequence

from ...core.errors import InputError
from ...scoring.decisions.comparison import Comparison, compare, differences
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
    if not paths:
        raise InputError("name at least one trial to compare.")
    if not 0 <= min_drop <= 1:
        raise InputError(f"the least drop is a share from 0 to 1, such as 0.02, not {min_drop}.")
    trials = [Trial(path) for path in paths]
    summaries = [trial.summary() for trial in trials]
    forced = []
    for trial, summary in zip(trials[1:], summaries[1:], strict=True):
        if found := ", ".join(differences(summaries[0], summary)):
            forced.append(f"{trials[0].path} and {trial.path} differ in {found}")
    if forced and not force:
        raise InputError(f"not comparable: {'; '.join(forced)}. --force compares them anyway.")
    sides = [
        Side(
            str(trial.path),
            summary,
            read_sample(trial.connection, summaries[0].headline),
            {tally.key: tally.outage for tally in trial.aggregate.tallies if tally.outage},
        )
        for trial, summary in zip(trials, summaries, strict=True)
    ]
    return compare(sides, forced, min_drop)
