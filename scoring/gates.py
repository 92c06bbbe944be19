"""The checks that must pass before a ranking is shown."""

from collections.abc import Sequence

from ..core.metadata import Metadata
from .summary import Coverage, Gate
from .tallies import Tally

MAX_READER_FAILED = 0.01


def check_gates(
    metadata: Metadata, coverage: Sequence[Coverage], tallies: Sequence[Tally], folder: str
) -> list[Gate]:
    """`folder` is the results folder as it would be typed in a shell."""
    resume, rescore = f"memtrial run -o {folder}", f"memtrial rescore {folder}"
    rows = sum(line.expected for line in coverage)
    unjudged = sum(line.judge_failed for line in coverage)
    unread = sum(tally.reader_failed for tally in tallies)
    over = sum(tally.over_budget for tally in tallies)
    absent = _absent_metadata(metadata)

    short = [line for line in coverage if line.completed != line.expected]
    imported = all(metadata.spec.system(line.system).traits.imported for line in short)
    complete = f"Run: {resume}"
    if imported:
        complete = (
            "Import a file that has every question, or narrow the selection with --category or "
            f"--limit. If the import was interrupted, run: {resume}"
        )
    missing = sum(line.expected - line.completed for line in short)
    repeated = sum(tally.rows for tally in tallies) - rows
    whose = ", ".join(dict.fromkeys(line.system for line in short))
    uncovered = f"{unjudged:,} of {rows:,} rows have no score. Run: {rescore}"
    if repeated:
        uncovered = (
            f"{repeated:,} rows are there twice. Delete the shards that were copied in, then run: "
            f"{resume}"
        )
    elif missing:
        uncovered = f"Rows of {whose}: {missing:,} missing. {complete}"
    return [
        _gate(
            "coverage",
            not (missing or repeated or unjudged),
            f"All {rows:,} expected rows are scored.",
            uncovered,
        ),
        _gate(
            "same_questions",
            len({each for tally in tallies for each in tally.question_sets}) == 1,
            "Every system and run has the same questions.",
            f"Systems or runs have answered different questions. {complete}",
        ),
        _gate(
            "judge",
            not unjudged,
            "No verdict is missing.",
            f"The judge failed on {unjudged:,} of {rows:,} rows. Run: {rescore}",
        ),
        _gate(
            "reader",
            unread <= MAX_READER_FAILED * rows,
            f"The reader failed on {unread:,} of {rows:,} rows.",
            f"The reader failed on {unread:,} of {rows:,} rows, over the limit of "
            f"{MAX_READER_FAILED:.0%}. Run: {resume}",
        ),
        _gate(
            "metadata",
            not absent,
            "The spec, dataset hash, protocol and versions are recorded.",
            f"trial.json lacks {' and '.join(absent)}. Restore it from a copy, or run the trial "
            "again in a new folder.",
        ),
        _gate(
            "budgets",
            not over,
            "No context exceeds its budget.",
            f"{over:,} contexts exceed their budget. Run the trial again in a new folder.",
        ),
    ]


def _gate(name: str, passed: bool, if_passed: str, if_failed: str) -> Gate:
    return Gate(name=name, passed=passed, detail=if_passed if passed else if_failed)


def _absent_metadata(metadata: Metadata) -> list[str]:
    needed = {
        "the trial's id": metadata.id,
        "the dataset hash": metadata.dataset.sha256,
        "the protocol": metadata.protocol.name,
        "the prompt hashes": metadata.protocol.prompt_hashes or not metadata.spec.reader,
        "the package versions": metadata.packages,
    }
    return [name for name, present in needed.items() if not present]
