"""What a trial must pass: the gates before its ranking is shown, and `report --fail-under`."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from shlex import quote
from typing import NamedTuple

from ..core.errors import InputError, suggest
from ..core.metadata import Metadata
from ..core.remedy import Command, Finish, Message, Option
from .queries import IrregularRow, TrialFacts, named
from .summary import Gate

# One question may always be set aside.
MAX_SET_ASIDE = 0.01


def check_gates(facts: TrialFacts, folder: str) -> list[Gate]:
    """Check every gate. `folder` is the results folder's path, for the remedies."""
    finish = facts.metadata.how_to_finish(folder)
    over = sum(tally.over_budget for tally in facts.tallies)
    too_long = f"{over:,} contexts exceed their budget. Run the trial again in a new folder."
    return [
        *_coverage_gates(facts, finish),
        *_model_gates(facts, finish),
        _metadata_gate(facts.metadata),
        _gate("budgets", not over, "No context exceeds its budget.", too_long),
        versions_gate({row["system"]: row["versions"] for row in facts.query("versions")}),
        _set_aside_gate(len(facts.spec.set_aside), facts.questions, finish.folder),
    ]


def _coverage_gates(facts: TrialFacts, finish: Finish) -> Iterator[Gate]:
    rows = sum(line.expected for line in facts.coverage)
    short = [line for line in facts.coverage if line.completed != line.expected]
    folder, complete = finish.folder, Message(finish)
    if all(facts.spec.system(line.system).traits.imported for line in short):
        narrow = "Import a file that has every question, or narrow the selection with --category"
        complete = Message(narrow, " or --limit. Or the import was interrupted. ", finish)
    fault = ""
    if repeated := sum(tally.rows for tally in facts.tallies) - rows:
        twice = f"{repeated:,} rows are there twice. Delete the shards that were copied in"
        fault = Message(twice, ". ", finish)
    elif missing := sum(line.expected - line.completed for line in short):
        whose = ", ".join(dict.fromkeys(line.system for line in short))
        fault = Message(f"Rows of {whose}: {missing:,} missing. ", complete)
    elif unjudged := sum(line.judge_failed for line in facts.coverage):
        fault = Message(f"{unjudged:,} of {rows:,} rows have no score. ", Finish("rescore", folder))
    yield _gate("coverage", not fault, f"All {rows:,} expected rows are scored.", fault)
    same = len({each for tally in facts.tallies for each in tally.question_sets}) == 1
    fault = Message("Systems or runs have answered different questions. ", complete)
    yield _gate("same_questions", same, "Every system and run has the same questions.", fault)


def _model_gates(facts: TrialFacts, finish: Finish) -> Iterator[Gate]:
    """The reader's holds for each entry, since zeros that fall on one system change the ranking."""
    unjudged, unanswered = facts.irregular["unjudged"], facts.irregular["unanswered"]
    of_all = f"of {sum(tally.rows for tally in facts.tallies):,} rows"
    count = f"The judge failed on {len(unjudged):,} {of_all}"
    rescore = Message("use ", Command("rescore", finish.folder), " with ")
    fallback = Message(rescore, Option("--fallback-judge"), " MODEL, ")
    fault = _stuck(unjudged, fallback, Finish("rescore", finish.folder))
    yield _gate("judge", not unjudged, "No verdict is missing.", count + fault)
    failed, allowed = Counter(r.key for r in unanswered), facts.metadata.unrecorded.reader_failures
    passed = all(failed[tally.key] <= allowed * tally.rows for tally in facts.tallies)
    count = f"The reader failed on {len(unanswered):,} {of_all}"
    yield _gate("reader", passed, f"{count}.", count + _stuck(unanswered, rescore, finish))


def _stuck(rows: Sequence[IrregularRow], first_way: str, finish: Finish) -> str:
    """Which rows a model failed on and why, and how to finish them."""
    if not rows:
        return ""
    cause = (rows[0].error_message or "no cause given")[:200].rstrip(".")
    what = f": {named(rows)} ({cause}). If asking again does not help, "
    ways = Message(first_way, Option("--verdicts"), " FILE (your own scores) or ")
    return Message(what, ways, Option("--set-aside"), f" {quote(rows[0].question_id)}. ", finish)


def _metadata_gate(metadata: Metadata) -> Gate:
    needed = {
        "the trial's id": metadata.id,
        "the dataset hash": metadata.dataset.sha256,
        "the protocol": metadata.protocol.name,
        "the prompt hashes": metadata.protocol.prompt_hashes or not metadata.spec.reader,
        "the package versions": metadata.packages,
    }
    absent = " and ".join(name for name, present in needed.items() if not present)
    fine = "The spec, dataset hash, protocol and versions are recorded."
    remedy = "Restore it from a copy, or run the trial again in a new folder."
    return _gate("metadata", not absent, fine, f"trial.json lacks {absent}. {remedy}")


def versions_gate(mixed: Mapping[str, Sequence[str]]) -> Gate:
    listed = "; ".join(f"{system} ({', '.join(versions)})" for system, versions in mixed.items())
    detail = Message(
        f"Rows of two versions would be averaged: {listed}. Run the trial again in a new folder, ",
        Message("where ", Option("--from"), " keeps the other systems' rows."),
    )
    return _gate("versions", not mixed, "No system changed its version.", detail)


def _set_aside_gate(aside: int, counted: int, folder: str) -> Gate:
    most = max(1, int(MAX_SET_ASIDE * (aside + counted)))
    count = f"Of {aside + counted:,} questions, {aside:,} are set aside"
    put_back = Message(Command("rescore", folder), " ", Option("--put-back"), " QUESTION_ID")
    over = f"{count}, and the limit is {most:,}. Finish the others in another way, after: "
    return _gate("set_aside", aside <= most, f"{count}.", over + put_back)


def _gate(name: str, passed: bool, if_passed: str, if_failed: str) -> Gate:
    return Gate(name=name, passed=passed, detail=if_passed if passed else if_failed)


class Figure(NamedTuple):
    """An entry's headline figure. `doubt` says why it shows nothing, if it does not."""

    system: str
    name: str
    title: str
    value: float | None
    doubt: str | None = None


def hold_to(
    least: float, figures: Sequence[Figure], verified: bool, systems: Collection[str] = ()
) -> list[Gate]:
    """A finding for each figure, or for those of `systems`. What can't be told does not pass."""
    if not (verified and figures):
        why = "has only reference lines" if verified else "is not verified"
        return [Gate(name="fail_under", passed=False, detail=f"Could not tell: the trial {why}.")]
    labels = list(dict.fromkeys(figure.system for figure in figures))
    for label in (label for label in systems if label not in labels):
        hint = suggest(label, labels) or f" Choose from: {', '.join(labels)}."
        raise InputError(f'--fail-under applies to no system "{label}".{hint}')
    return [_finding(each, least) for each in figures if not systems or each.system in systems]


def _finding(figure: Figure, least: float) -> Gate:
    if figure.doubt or figure.value is None:
        doubt = f"Could not tell for {figure.name}: {figure.doubt or 'no figure'}."
        return Gate(name="fail_under", passed=False, detail=doubt)
    # A mean of exactly 0.7 can be computed as 0.6999999999999999.
    value = round(figure.value, 12)
    passed = value >= least
    places = next((n for n in range(3, 12) if (round(value, n) >= least) == passed), 12)
    has = f"{figure.name} has {value:.{places}f} on {figure.title}"
    text = f"Passed: {has}, not under {least}." if passed else f"Failed: {has}, under {least}."
    return Gate(name="fail_under", passed=passed, detail=text)
