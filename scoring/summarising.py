"""Putting a trial's summary together, with its lengths, its judges and the command to repeat it."""

import shlex
from collections.abc import Iterator
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from ..core.digest import digest
from ..core.metadata import Metadata
from ..core.spec import FREE_FIELDS, ModelSpec, Spec, SystemSpec
from ..core.spec.system_spec import SWEEP_FIELDS
from . import caveats
from .aggregate import Aggregate
from .cost import break_evens, cost_of, recommend, spend
from .estimates import estimate, kappa
from .graders import GRADERS
from .leaderboard import find_detectable, rank
from .queries import SystemTally
from .summary import AtLength, Blame, Cause, JudgeAlone, Panel, Standing, Summary, SystemInfo

# From this score on, an answer counts as right.
RIGHT = 0.5
SPEC_FILE = "reproduce.yaml"


def summarise(trial: Aggregate, allow_incomplete: bool = False) -> Summary:
    spec, metadata, calls = trial.spec, without_paths(trial.metadata), trial.calls
    verified = not trial.failed_gates
    figures = _figures(trial) if verified or allow_incomplete else {}
    reader, judge = spec.model_names
    used = trial.tables["verdicts"]["metric"].unique().to_pylist()
    if not spec.judge and (graders := sorted(GRADERS.keys() & used)):
        judge = f"none ({', '.join(graders).replace('f1', 'F1')})"
    if not (spec.reader or trial.extractive):
        reader = "the systems' own" if trial.own_readers else "imported"
    return Summary(
        verified=verified,
        gates=trial.gates,
        warnings=caveats.warnings(trial, figures.get("leaderboard", []), figures.get("chance")),
        coverage=trial.coverage,
        **figures,
        recommendation=spec.workload and recommend(trial, spec.workload),
        verdict=trial.verdict,
        stamp="VERIFIED" if verified else "INCOMPLETE — VERIFICATION FAILED",
        failures=caveats.failures(trial),
        labels=caveats.labels(trial),
        headline=trial.headline,
        categories=trial.categories,
        roll_ups=[each.name for each in trial.benchmark.roll_ups if each.name in trial.categories],
        unanswerable=trial.unanswerable,
        conversations=trial.conversations,
        questions=trial.questions,
        reader=reader,
        judge="imported" if all(system.given == "scores" for system in spec.systems) else judge,
        spent=spend(call for call in calls if not call.shared),
        waste=spend(call for call in calls if call.waste and not call.shared),
        shared=spend(call for call in calls if call.shared and not call.carried),
        carried=spend(call for call in calls if call.carried),
        level=1 - trial.alpha,
        prices_dated=metadata.unrecorded.prices_dated or f"{metadata.created:%Y-%m-%d}",
        retried=sum(tally.retried for tally in trial.tallies),
        systems=[_describe(s, trial.systems[s.label]) for s in metadata.spec_as_run.systems],
        departures=[*metadata.protocol.departures, *caveats.departures(trial)],
        metadata=metadata,
        reproduce=reproduce(metadata),
    )


def _figures(trial: Aggregate) -> dict[str, Any]:
    """The fields that a trial with a failed gate has only on request."""
    (board, pairs), tallies, category = trial.ranking, trial.tallies, trial.ranked_category
    costs = [cost_of(tally, trial) for tally in tallies]
    blame = partial(trial.read, Blame, "blame", category=category, causes=get_args(Cause))
    lengths = {} if trial.failed_gates else trial.by_length
    return {
        "scores": trial.scores.values(),
        "leaderboard": board,
        "pairs": pairs,
        "outdated_pairs": [
            pair.model_copy(update={"metric": metric})
            for metric, sample in trial.outdated.items()
            for pair in sample.test_within_budgets(board)
        ],
        "lengths": [each for length, part in lengths.items() for each in _at_length(length, part)],
        "detectable": find_detectable(board, trial.sample),
        "context": [dict(t) for t in tallies if t.retrieved and t.system not in trial.own_readers],
        "blame": blame(of_evidence=False),
        "evidence_blame": [] if trial.headline.metric == "score" else blame(of_evidence=True),
        "agreement": next(iter(trial.query("agreement")), None),
        "panel": _panel(trial),
        "cost": costs,
        "break_even": break_evens(costs, trial.spec),
        "imported": _imported(trial),
        "chance": trial.query("chance", category=category)[0]["chance"],
        "latency": [
            dict(trial.systems[tally.system]) | dict(tally)
            for tally in tallies
            if tally.retrieve_p50 is not None or tally.reader_p50 is not None
        ],
    }


def _describe(system: SystemSpec, tally: SystemTally) -> SystemInfo:
    apart = {"name", "label", "given", "given_runs", *SWEEP_FIELDS}
    return SystemInfo(
        **dict(tally),
        name=system.name,
        reference=bool(system.traits.reference_line),
        given=system.given,
        knobs=system.model_dump(mode="json", exclude_defaults=True, exclude=apart),
    )


def _imported(trial: Aggregate) -> list[dict[str, Any]]:
    """In the leaderboard's order."""
    systems = [s.label for s in trial.spec.systems if s.traits.imported and s.given != "contexts"]
    wrong_keys = trial.metadata.errata.question_ids if trial.metadata.errata else []
    asked = {"category": trial.ranked_category, "systems": systems, "wrong_keys": wrong_keys}
    found = trial.query("imported", **asked) if systems else []
    return [row for line in trial.ranking[0] for row in found if row["system"] == line.system]


def _at_length(length: int, part: Aggregate) -> Iterator[AtLength]:
    """The figures of `part`, which holds only the conversations of that length."""
    (board, pairs), costs = part.ranking, part.query("length_costs")
    for line in board:
        own = [row for row in costs if (row["system"], row["budget"]) == line.key]
        # A system with its own reader has no budget, and is tested against the others at each.
        tested = (p for p in pairs if p.budget == line.budget or line.system in part.own_readers)
        ahead = (p.rival_of(line.system) for p in tested if p.loser == line.system)
        yield AtLength(
            **dict(line),
            length=length,
            behind=list(dict.fromkeys(ahead)),
            stale_context=part.scores.get((line.key, "stale_context", "overall")),
            **{
                name: _over_people([row[name] for row in own], part.alpha)
                for name in ("retrieve_seconds", "ingest_seconds", "ingest_dollars")
            },
        )


def _over_people(values: list[float | None], alpha: float) -> dict[str, Any] | None:
    found = estimate(np.array(values, float), np.arange(len(values)))
    return found.figures(alpha, highest=inf) if found else None


def _panel(trial: Aggregate) -> Panel | None:
    """None for one judge, unless the user has given verdicts to compare it with."""
    spec = trial.spec
    labels = {(each.row, each.answer): each.score for each in spec.verdicts if each.only_compared}
    if not spec.judge or not (spec.panel or labels):
        return None
    rows = trial.query("votes")
    votes = {j.model: [row["votes"].get(j.model) for row in rows] for j in spec.judges}
    own = [labels.get((r["whose"], digest(r["prediction"]))) if labels else None for r in rows]
    judges = []
    for name, scores in votes.items():
        both = _right_or_wrong(scores, own)
        judges.append(
            JudgeAlone(
                judge=name,
                leaderboard=_ranked_by(name, trial) if spec.panel else [],
                user_rows=len(both),
                user_agreement=(both[:, 0] == both[:, 1]).mean() if len(both) else None,
                user_kappa=kappa(both),
            )
        )
    right = _right_or_wrong(*votes.values())
    split = np.count_nonzero(right.any(axis=1) & ~right.all(axis=1))
    agreement = kappa(right) if spec.panel else None
    return Panel(judges=judges, rows=len(right), split=split, kappa=agreement)


def _right_or_wrong(*scores: list[float | None]) -> NDArray[np.bool_]:
    """A column for each rater, and a row for each answer that all of them have scored."""
    table = np.array(scores, float).T
    right: NDArray[np.bool_] = table[~np.isnan(table).any(axis=1)] >= RIGHT
    return right


def _ranked_by(judge: str, trial: Aggregate) -> list[Standing]:
    """Rows that the judge did not see, such as a system's failures, keep their score."""
    if trial.headline.metric != "score":
        return []
    sample = trial.read_sample("score", trial.ranked_category, judge)
    standings = [
        line.model_copy(update=found.figures(trial.alpha))
        for line in trial.ranking[0]
        if line.key in sample.values and (found := sample.mean(line.key))
    ]
    return rank(standings, sample)[0]


def without_paths(metadata: Metadata) -> Metadata:
    """A report may be published, so it names a dataset's or adapter's file without its folder."""
    spec = metadata.spec
    systems = tuple(
        s.model_copy(update={"name": Path(s.name).name}) if Path(s.name).is_absolute() else s
        for s in spec.systems
    )
    spec = spec.model_copy(update={"dataset": metadata.dataset.name, "systems": systems})
    return metadata.model_copy(update={"spec": spec, "named_by": ()})


def reproduce(metadata: Metadata) -> str:
    """Options where they can say it all; otherwise the spec that is written beside the report."""
    spec = metadata.spec_as_run
    panel = [word for model in spec.panel for word in ("--panel", model.model)]
    if metadata.replay_of:
        options = [*_options(spec, "reader", "judge", "protocol"), *panel]
        return shlex.join(["memtrial", "rescore", "ORIGINAL", *options, "-o", "NEW"])
    shared = _options(spec, "limit", "offset", "questions", "reader", "judge", "protocol")
    shared += [word for category in spec.categories for word in ("--category", category)] + panel
    shared += [] if spec.max_cost is None else ["--max-cost", f"{spec.max_cost:g}"]
    commands = []
    if made_here := [system for system in spec.systems if not system.given]:
        words = ["--dataset", spec.dataset]
        words += [word for system in made_here for word in ("-s", system.name)]
        words += [word for budget in spec.budgets for word in ("--budget", str(budget))]
        words += [*_options(spec, "runs"), *shared]
        words += ["--until-settled", *_options(spec, "margin")] if spec.until_settled else []
        words += ["--tools", "--max-tool-calls", str(spec.max_tool_calls)] if spec.tools else []
        commands.append(["run", *([SPEC_FILE] if needs_file(spec) else words), "-o", "NEW"])
    for system in spec.systems:
        if system.given:
            kept = ["--keep-scores"] if system.given == "scores" else []
            words = ["FILE", "--dataset", spec.dataset, "--system", system.label, *shared, *kept]
            commands.append(["import", *words, "-o", "NEW"])
    return " && ".join(shlex.join(["memtrial", *words]) for words in commands)


def needs_file(spec: Spec) -> bool:
    """Whether something that moves a score, or that the cost cap needs, has no option."""
    return bool(
        spec.seed
        or spec.metrics
        or spec.prompts
        or (spec.max_cost is not None and spec.prices)
        or any(model != ModelSpec(model=model.model) for model in spec.models)
        or any(s != SystemSpec(name=s.name) for s in spec.systems if not s.given)
    )


def spec_fields(spec: Spec) -> dict[str, object]:
    """What the spec file holds."""
    left_out = set(FREE_FIELDS) - (set() if spec.max_cost is None else {"max_cost", "prices"})
    fields = spec.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    systems = [s.model_dump(mode="json", exclude_defaults=True) for s in spec.systems]
    return fields | {"systems": [system for system in systems if "given" not in system]}


def _options(spec: Spec, *names: str) -> list[str]:
    words = []
    for name in names:
        if value := getattr(spec, name):
            words += [f"--{name}", value.model if isinstance(value, ModelSpec) else str(value)]
    return words
