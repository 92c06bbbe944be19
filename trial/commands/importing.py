"""Taking answers or contexts that were made elsewhere into a trial."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from ...core.conditions import TOKEN_COUNT
from ...core.context import count_tokens, fit
from ...core.errors import InputError, log
from ...core.metadata import KnownErrata
from ...core.records import Memory, Question
from ...core.rows import AnswerRow, RetrieveRow, StageName
from ...core.spec import Spec, SystemSpec
from ...core.spec.system_spec import IMPORTED
from ...data.corrections import credit_for, published_errata, read_errata
from ...data.datasets.benchmark import benchmark_of
from ...data.harness_results import FileToImport, Given, read_results
from ...data.imported import ImportedRow, match_questions
from ...data.io.downloads import fetch
from ...data.io.fields import quoted
from ...data.published_answers import published
from ...scoring.evidence import Evidence
from ..attempt.attempt import Attempt, Terms
from ..attempt.context_rows import context_row
from ..folder.folder import Folder, Unit
from ..folder.shards import read_if_intact
from ..setup.derive import Shard, derive
from ..setup.prepare import begin
from ..setup.request import Request, read_request
from ..setup.resolve import Resolved, refuse, resolve, same_dataset


def published_sources(
    names: Sequence[str], folder: Path, options: dict[str, object]
) -> list[FileToImport]:
    """Download published answers. What `options` leave open is set to their questions."""
    chosen = {name: published(name) for name in names}
    first, *others = chosen.values()
    if other := next((each for each in others if each.dataset != first.dataset), None):
        raise InputError(
            f"These answers are to two datasets, {first.dataset} and {other.dataset}. "
            "Import each dataset's into a folder of its own."
        )
    if not Folder(folder).is_trial():
        options.setdefault("dataset", first.dataset)
        options.setdefault("categories", first.categories)
    return [
        FileToImport(fetch(each.pin), name, None, each.claim, True) for name, each in chosen.items()
    ]


@contextmanager
def prepare_import(
    sources: Sequence[FileToImport],
    path: Path,
    options: Mapping[str, object],
    keep_scores: bool = False,
) -> Iterator[Attempt]:
    """`options` are fields of a spec: the dataset, the selection and the models."""
    folder = Folder(path)
    read = {each.label: read_results(each, keep_scores) for each in sources}
    request = _request(read, folder, dict(options))
    shards: list[Shard] = []

    def check() -> Resolved:
        for system in request.spec.systems if folder.is_trial() else ():
            _require_same_judging(folder, request.spec, system)
        trial = resolve(request, folder)
        for (_, rows), system in zip(read.values(), request.spec.systems, strict=True):
            shards.extend(_shards(rows, system, trial))
        claims = {source.label: source.claim for source in sources if source.claim}
        trial.metadata.claims = trial.metadata.claims | claims
        if any(source.is_published for source in sources):
            trial.metadata.errata = trial.metadata.errata or _published_errata(trial)
        return trial

    terms = Terms(stages=("answer", "judge"))
    with begin(folder, request, check, terms, lambda trial: derive(trial, shards)) as attempt:
        yield attempt


def _published_errata(trial: Resolved) -> KnownErrata | None:
    """They are kept in the folder, because a report needs no network."""
    dataset = trial.metadata.dataset
    if benchmark_of(dataset).errata is None:
        return None
    try:
        path = published_errata(dataset)
    except InputError as error:
        log.warning("The score without errata is left out: %s", error)
        return None
    wrong = sorted(read_errata(path, dataset, trial.questions))
    return KnownErrata(question_ids=wrong, credit=credit_for(path, dataset)) if wrong else None


def _request(
    read: Mapping[str, tuple[Given, list[ImportedRow]]], folder: Folder, options: dict[str, object]
) -> Request:
    given = {kind for kind, _ in read.values()}
    if not all(map(str.strip, read)):
        raise InputError("--system is empty. Give the name that the report should show.")
    if "dataset" not in options and not folder.is_trial():
        raise InputError("Say which dataset the questions come from, with --dataset.")
    if "scores" in given and "judge" in options:
        raise InputError("--keep-scores keeps the file's verdicts. Leave out that or --judge.")
    if "contexts" not in given and options.pop("reader", None):
        log.warning("The file holds answers, so --reader is not used.")
    systems = [
        {"name": IMPORTED, "label": label, "given": kind, "given_runs": max(r.run for r in rows)}
        for label, (kind, rows) in read.items()
    ]
    return read_request(None, options | {"systems": systems})


def _require_same_judging(folder: Folder, asked: Spec, system: SystemSpec) -> None:
    """The folder's models must be named again: an import spends nothing on a folder's word."""
    spec = folder.metadata().spec
    if any(other.label == system.label and not other.traits.imported for other in spec.systems):
        raise InputError(f'{folder.path} already has "{system.label}". Choose another --system.')
    keeps = system.given == "scores"
    if any((other.given == "scores") != keeps for other in spec.systems):
        theirs = "its scores are memtrial's own" if keeps else "it keeps imported scores"
        raise InputError(
            f"{folder.path} was judged differently: {theirs}. "
            f"{'Leave out' if keeps else 'Add'} --keep-scores, or choose a new folder."
        )
    unnamed = [
        f"--{role} {model.model}"
        for role in (("reader", "judge") if system.given == "contexts" else ("judge",))
        if (model := getattr(spec, role)) and getattr(asked, role) is None and not keeps
    ]
    if unnamed := unnamed + [f"--panel {model.model}" for model in spec.panel if not asked.panel]:
        raise InputError(
            f"{folder.path} was judged differently. Add {' '.join(unnamed)}, "
            "or choose a new folder."
        )


def _shards(rows: list[ImportedRow], system: SystemSpec, trial: Resolved) -> list[Shard]:
    """The file's rows by unit. A question that it lacks gets no row, so that coverage fails."""
    dataset = same_dataset(trial.folder, trial.metadata)
    groups = {row.question_id: row.group_id for row in trial.questions}
    # Only contexts need the histories, which are too large to keep.
    bare = [replace(each, sessions=()) for each in dataset.conversations(need_history=False)]
    matched = match_questions(rows, {each.id: each.questions for each in bare}, groups)
    if not any(id in groups for _, id in matched):
        raise InputError(f"The file has none of the {len(groups):,} selected questions.")
    contexts = system.given == "contexts"
    stage: StageName = "retrieve" if contexts else "answer"
    runs = range(1, max(row.run for row in rows) + 1)
    by_unit: dict[Unit, list[AnswerRow | RetrieveRow]] = {
        Unit(system.label, run, group): [] for run in runs for group in trial.groups
    }
    for conversation in dataset.conversations(need_history=False) if contexts else bare:
        selected = [question for question in conversation.questions if question.id in groups]
        evidence = Evidence(conversation) if contexts and selected else None
        for question, run in product(selected, runs):
            if row := matched.get((run, question.id)):
                unit = Unit(system.label, run, groups[question.id])
                by_unit[unit].append(_stored(row, unit, question, evidence))
    shards: list[Shard] = [(stage, unit, own) for unit, own in by_unit.items()]
    lacks_rows = _require_nothing_lost(trial.folder, shards)
    if contexts and (counts := [d for d in trial.outdated if d.name == TOKEN_COUNT]):
        # The folder's contexts keep their count, and get no others beside them.
        refuse(trial.folder, counts if lacks_rows else ())
        return []
    return shards


def _require_nothing_lost(folder: Folder, shards: Sequence[Shard]) -> bool:
    """Importing a system again may add rows, but not change any. Returns whether it adds."""
    adds = False
    for stage, unit, rows in shards:
        kind: Any = RetrieveRow if stage == "retrieve" else AnswerRow
        new = {row.question_id: _content(row) for row in rows}
        for old in read_if_intact(folder.shard(stage, unit), kind):
            if new.pop(old.question_id, None) != _content(old):
                raise InputError(
                    f'{folder.path} already has "{old.system}", and the file changes or lacks '
                    f"its row for {quoted(old.question_id)}. Choose another --system or folder."
                )
        adds |= bool(new)
    return adds


def _content(row: AnswerRow | RetrieveRow) -> object:
    made = (row.prediction, row.imported_score) if isinstance(row, AnswerRow) else row.context
    return made, row.error_type


def _stored(
    given: ImportedRow, unit: Unit, question: Question, evidence: Evidence | None
) -> AnswerRow | RetrieveRow:
    """The row of an answer or, with the `evidence` to measure it against, of a context."""
    text = "\n".join(given.texts)
    failure = {"error_type": given.error_type, "error_message": given.error_message}
    own: dict[str, Any] = {**unit.whose(question.id), **failure}
    if evidence is None:
        answer = None if given.error_type else text
        return AnswerRow(**own, prediction=answer, reader="imported", imported_score=given.score)
    if given.error_type:
        return RetrieveRow(**own)

    def measured(texts: Sequence[str]) -> RetrieveRow:
        memories = [Memory(text) for text in texts]
        return context_row(unit, question, memories, fit(memories, None), evidence)

    row = measured(given.texts)
    if len(given.texts) == 1 and not row.memories_quoted:
        # A quoted turn may span lines, but word overlap with a whole context would find anything.
        row = measured([line for line in text.splitlines() if line.strip()])
    return replace(row, context=text, context_tokens=count_tokens(text))
