"""Taking answers or contexts that were made elsewhere into a trial."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ...core.context import count_tokens, fit
from ...core.errors import InputError
from ...core.records import Memory, Question
from ...core.rows import AnswerRow, RetrieveRow
from ...core.spec import Spec, SystemSpec
from ...core.traits import IMPORTED
from ...data.imported import Entry, Imported, read_imported
from ...data.io.fields import quoted
from ...data.matching import match_questions
from ...scoring.metrics.evidence import Evidence
from ..attempt.attempt import Attempt, Terms
from ..attempt.contexts import context_row
from ..folder.layout import Folder, Unit
from ..folder.saving import save_answers, save_contexts
from ..folder.shards import read_shard, read_stamp
from ..setup.prepare import begin
from ..setup.request import Request, read_request
from ..setup.resolve import Resolved, require_same_reading, resolve, same_dataset

log = logging.getLogger("memtrial")
R = TypeVar("R", AnswerRow, RetrieveRow)


@contextmanager
def prepare_import(
    file: Path, label: str, path: Path, options: Mapping[str, object], keep_scores: bool = False
) -> Iterator[Attempt]:
    """`options` are fields of a spec: the dataset, the selection and the models."""
    folder = Folder(path)
    imported = read_imported(file, keep_scores)
    request = _request(imported, label, folder, dict(options))
    shards = _Shards(imported, request.spec.systems[0])

    def check() -> Resolved:
        if folder.is_trial():
            _require_same_judging(folder, request.spec)
        trial = resolve(request, folder)
        shards.build(trial, file)
        return trial

    with begin(folder, check, Terms(stages=("answer", "judge")), shards.save) as attempt:
        yield attempt


def _request(imported: Imported, label: str, folder: Folder, options: dict[str, object]) -> Request:
    if not label.strip():
        raise InputError("--system is empty. Give the name that the report should show.")
    if "dataset" not in options and not folder.is_trial():
        raise InputError("Say which dataset the questions come from, with --dataset.")
    if imported.given == "scores" and "judge" in options:
        raise InputError("--keep-scores keeps the file's verdicts. Leave out that or --judge.")
    if imported.given != "contexts" and options.pop("reader", None):
        log.warning("The file holds answers, so --reader is not used.")
    system = {"name": IMPORTED, "label": label, "given": imported.given}
    return read_request(None, options | {"systems": [system | {"given_runs": imported.runs}]})


def _require_same_judging(folder: Folder, asked: Spec) -> None:
    """The folder's models must be named again: an import spends nothing on a folder's word."""
    spec, [system] = folder.metadata().spec, asked.systems
    if any(other.label == system.label and not other.traits.imported for other in spec.systems):
        raise InputError(f'{folder.path} already has "{system.label}". Choose another --system.')
    keeps = system.given == "scores"
    if any((other.given == "scores") != keeps for other in spec.systems):
        theirs = "its scores are memtrial's own" if keeps else "it keeps imported scores"
        raise InputError(
            f"{folder.path} was judged differently: {theirs}. "
            f"{'Leave out' if keeps else 'Add'} --keep-scores, or choose a new folder."
        )
    for role in ("reader", "judge") if system.given == "contexts" else ("judge",):
        if (model := getattr(spec, role)) and getattr(asked, role) is None and not keeps:
            raise InputError(
                f"{folder.path} was judged differently: its {role} is {model.model}. "
                f"Add --{role} {model.model}, or choose a new folder."
            )


class _Shards:
    """The file's rows by unit. A question that it lacks gets no row, so that coverage fails."""

    def __init__(self, imported: Imported, system: SystemSpec) -> None:
        self._entries, self._system = imported.entries, system
        self._unnamed = imported.unnamed
        self._runs = range(1, imported.runs + 1)
        self._answers: dict[Unit, list[AnswerRow]] = {}
        self._contexts: dict[Unit, list[RetrieveRow]] = {}

    def build(self, trial: Resolved, file: Path) -> None:
        groups = {row.question_id: row.group_id for row in trial.questions}
        contexts = self._system.given == "contexts"
        for run in self._runs:
            for group in trial.groups:
                (self._contexts if contexts else self._answers)[self._unit(run, group)] = []
        known: set[str] = set()
        dataset = same_dataset(trial.folder, trial.metadata)
        self._by_script = trial.metadata.begun_in_format > 1
        if contexts:
            require_same_reading(trial.folder, trial.metadata, dataset)
        if self._unnamed:
            asked = {each.id: each.questions for each in dataset.conversations(need_history=False)}
            self._entries = match_questions(self._unnamed, asked, groups)
        for conversation in dataset.conversations(need_history=False):
            known.update(question.id for question in conversation.questions)
            selected = [question for question in conversation.questions if question.id in groups]
            evidence = Evidence(conversation) if contexts and selected else None
            for question in selected:
                self._add(question, groups[question.id], evidence)
        self._require_known(known, trial)
        if not any(id in groups for _, id in self._entries):
            raise InputError(f"{file} has none of the {len(groups):,} selected questions.")
        self._require_nothing_lost(trial.folder)

    def save(self, trial: Resolved) -> None:
        for unit, contexts in self._contexts.items():
            save_contexts(trial.folder, unit, contexts)
        for unit, answers in self._answers.items():
            save_answers(trial.folder, unit, answers)

    def _unit(self, run: int, group: str) -> Unit:
        return Unit(self._system.label, run, group)

    def _add(self, question: Question, group: str, evidence: Evidence | None) -> None:
        for run in self._runs:
            if entry := self._entries.get((run, question.id)):
                unit = self._unit(run, group)
                if evidence:
                    row = _context_row(unit, question, entry, evidence, self._by_script)
                    self._contexts[unit].append(row)
                else:
                    self._answers[unit].append(_answer_row(unit, question, entry))

    def _require_known(self, known: set[str], trial: Resolved) -> None:
        unknown = [(id, entry) for (_, id), entry in self._entries.items() if id not in known]
        if unknown:
            id, entry = unknown[0]
            more = f" ({len(unknown) - 1:,} more rows are like it)" if unknown[1:] else ""
            raise InputError(
                f"{entry.place}: {trial.metadata.dataset.name} has no question {quoted(id)}{more}. "
                f"Its ids look like {quoted(trial.questions[0].question_id)}."
            )

    def _require_nothing_lost(self, folder: Folder) -> None:
        """Importing a system again may add rows, but not change or remove any."""
        for unit, contexts in self._contexts.items():
            _require_kept(folder, folder.shard("retrieve", unit), RetrieveRow, contexts)
        for unit, answers in self._answers.items():
            _require_kept(folder, folder.shard("answer", unit), AnswerRow, answers)


def _require_kept(folder: Folder, shard: Path, kind: type[R], rows: Sequence[R]) -> None:
    new = {row.question_id: _content(row) for row in rows}
    for old in read_shard(shard, kind) if read_stamp(shard) else ():
        if new.get(old.question_id) != _content(old):
            raise InputError(
                f'{folder.path} already has "{old.system}", and the file changes or lacks its '
                f"row for {quoted(old.question_id)}. Choose another --system or folder."
            )


def _content(row: AnswerRow | RetrieveRow) -> object:
    made = (row.prediction, row.imported_score) if isinstance(row, AnswerRow) else row.context
    return made, row.error_type


def _answer_row(unit: Unit, question: Question, entry: Entry) -> AnswerRow:
    return AnswerRow(
        **unit.whose(question.id),
        error_type=entry.error_type,
        error_message=entry.error_message,
        prediction=None if entry.error_type else entry.texts[0],
        reader="imported",
        imported_score=entry.score,
    )


def _context_row(
    unit: Unit, question: Question, entry: Entry, evidence: Evidence, by_script: bool
) -> RetrieveRow:
    def measured(texts: Sequence[str]) -> RetrieveRow:
        memories = [Memory(text) for text in texts]
        return context_row(unit, question, memories, fit(memories, None), evidence)

    if entry.error_type:
        row = RetrieveRow(**unit.whose(question.id), error_type=entry.error_type)
        return replace(row, error_message=entry.error_message)
    row = measured(entry.texts)
    if len(entry.texts) == 1 and not row.memories_quoted:
        # A quoted turn may span lines, but word overlap with a whole context would find anything.
        row = measured([line for line in entry.texts[0].splitlines() if line.strip()])
    text = "\n".join(entry.texts)
    return replace(row, context=text, context_tokens=count_tokens(text, by_script))
