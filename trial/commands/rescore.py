"""`rescore`: finishing a trial in place, or replaying its answers or contexts into a new folder.

In place it judges what is unjudged. Where the judge or the reader cannot, `Finishing` has the ways
to end the trial all the same.
"""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from ...core.digest import digest
from ...core.errors import InputError, log, suggest
from ...core.remedy import Option
from ...core.rows import AnswerRow, JudgeRow
from ...core.spec import OWN_VERDICT, OwnVerdict, Spec
from ...data.corrections import read_verdicts
from ...data.datasets.benchmark import benchmark_of
from ...scoring.protocols.protocol import load_protocol
from ..attempt.attempt import Attempt, Terms
from ..folder.folder import Folder, Unit, tiers, units
from ..setup.derive import EarlierTrial, changed_spec, derive, inherit, lacking_rows
from ..setup.prepare import begin
from ..setup.provenance import new_metadata, protocol_info, record_models
from ..setup.request import Request
from ..setup.resolve import OtherConditions, Resolved, require_unedited, resolve
from ..stage import MODEL_STAGES, Checklist


@dataclass(frozen=True)
class Finishing:
    """What `rescore` is given for the rows on which a judge or the reader keeps failing."""

    fallback_judge: str | None = None
    verdicts: Path | None = None
    set_aside: Sequence[str] = ()
    put_back: Sequence[str] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def spec_fields(self, folder: Folder) -> dict[str, object]:
        """What changes in the folder's spec."""
        spec, fields = folder.metadata().spec, dict[str, object]()
        if self.fallback_judge:
            if spec.judge is None:
                raise InputError(
                    f"{folder.path} has no judge to fall back from. See ", Option("--judge"), "."
                )
            fields["fallback_judge"] = self.fallback_judge
        if self.set_aside or self.put_back:
            known = [row.question_id for row in folder.questions()]
            for id in sorted({*self.set_aside, *self.put_back}.difference(known)):
                raise InputError(f'{folder.path} has no question "{id}".{suggest(id, known)}')
            aside = {*spec.set_aside, *self.set_aside}.difference(self.put_back)
            if len(aside) == len(known):
                raise InputError("That would set every question aside.")
            fields["set_aside"] = [id for id in known if id in aside]
        if self.verdicts:
            fields["verdicts"] = _with_verdicts(EarlierTrial(folder.path), self.verdicts)
        return fields


def prepare_rescore(
    path: Path,
    options: Mapping[str, object],
    output: Path | None = None,
    finishing: Finishing = Finishing(),
) -> AbstractContextManager[Attempt]:
    """`options` are fields of a spec: the reader, judge, protocol and what moves no score."""
    request, rereads = Request(Spec.parse(dict(options), ""), whole=False), "reader" in options
    if output is None or output.resolve() == path.resolve():
        folder, terms = Folder(path), Terms(stages=MODEL_STAGES if rereads else ("judge",))
        return begin(folder, request, lambda: _in_place(folder, options, finishing), terms)
    if finishing:
        raise InputError(
            *(Option("--fallback-judge"), ", ", Option("--verdicts"), " and "),
            *(Option("--set-aside"), " work in place. Leave out ", Option("-o"), "."),
        )
    source, new = EarlierTrial(path), Folder(output)
    resolver = partial(_replay, source, new, request, rereads)
    return begin(new, request, resolver, Terms(stages=MODEL_STAGES), partial(_copy, source))


def _copy(source: EarlierTrial, trial: Resolved) -> None:
    """The ingests and journals are copied whole, so that a replay shows the trial's own costs."""
    stages = trial.metadata.spec.systems[0].stages_elsewhere
    for tier in trial.checklist().all_tiers():
        held = (each for each in stages if each != "ingest" and source.checklist.stamp(each, tier))
        derive(trial, ((s, tier, source.rows(s, tier, trial.groups[tier.group])) for s in held))
    journals = (path for stage in stages for path in source.folder.journals(stage))
    for path in (*source.folder.shards("ingest"), *journals):
        copy = trial.folder.path / path.relative_to(source.folder.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def _in_place(folder: Folder, options: Mapping[str, object], finishing: Finishing) -> Resolved:
    spec = Spec.parse(dict(options) | finishing.spec_fields(folder), "")
    try:
        return resolve(Request(spec, whole=False), folder)
    except OtherConditions:
        raise InputError(
            f"A new reader, judge, panel or protocol would change the results in {folder.path}. ",
            *("Add ", Option("-o"), " NEW to replay them into a new folder."),
        ) from None


def _replay(source: EarlierTrial, new: Folder, request: Request, rereads: bool) -> Resolved:
    """The trial in `new`, which takes the source's answers or, if it `rereads`, its contexts."""
    old, asked = source.metadata, request.spec
    if new.is_trial():
        metadata = new.metadata()
        has_contexts_given = all(system.given == "contexts" for system in metadata.spec.systems)
        if metadata.replay_of == old.id and rereads == has_contexts_given:
            with suppress(OtherConditions):
                return resolve(request, new)
        raise InputError(f"{new.path} holds another trial or replay. Choose a new folder.")
    new.check_vacant()
    require_unedited(source.folder, old)
    if rereads and any(map(source.spec.tool_calls_of, source.spec.systems)):
        raise InputError(
            f"The reader of {source} did its own searching, so another needs the stores. Use ",
            *("memtrial run with ", Option("--from"), " and ", Option("--reader"), "."),
        )
    # The cost cap, the limits and the patience hold unless they are changed.
    changes = asked.keys_set | {"batch": asked.batch, "dask": asked.dask, "fallback_judge": None}
    changes["prices"] = old.spec.prices | asked.prices
    rejudges = {"judge", "panel", "protocol"} & asked.model_fields_set
    keeps_scores = old.spec.systems[0].given == "scores" and not rejudges
    # A system that answers by itself has its answers beside its empty contexts, and keeps them.
    given = "contexts" if rereads else "scores" if keeps_scores else "answers"
    changes["systems"] = tuple(s.model_copy(update={"given": given}) for s in source.spec.systems)
    spec = changed_spec(old, source.spec, changes)
    protocol = load_protocol(spec, benchmark_of(old.dataset))
    questions = [row for row in source.questions if protocol.counts(row.as_question())]
    if not questions:
        raise InputError(f"The protocol {protocol.name} counts none of {source}'s questions.")
    metadata = new_metadata("benchmark", spec, old.dataset, protocol_info(protocol))
    metadata.replay_of, metadata.recommended = old.id, old.recommended
    metadata.token_count, metadata.models = old.token_count, old.models
    record_models(metadata, protocol)
    inherit(metadata, old, source.systems)
    if old.settling:
        stopped = "The original trial ran until its own ranking was settled. This one may not be."
        metadata.settling = old.settling.model_copy(update={"outcome": stopped})
    if protocol.name != old.protocol.name:
        made = "questions were selected" if rereads else "questions were selected and answered"
        metadata.protocol.departures.append(f"The {made} under the protocol {old.protocol.name}.")
    trial = Resolved(new, metadata, questions)
    if lacking := lacking_rows(trial, source.checklist):
        raise InputError(
            f"{source} lacks the {'contexts' if rereads else 'answers'} of {lacking.system}, so "
            "they can't be replayed before it is finished. ",
            old.how_to_finish(str(source)),
        )
    return trial


def _with_verdicts(trial: EarlierTrial, path: Path) -> list[OwnVerdict]:
    """The user's verdicts so far, and the file's. It never overrules a judge or a formula."""
    groups = {row.question_id: row.group_id for row in trial.questions}
    blanks = cache(partial(_blank_verdicts, trial.checklist))
    new: dict[object, OwnVerdict] = {}
    by_formula = 0
    for row in read_verdicts(path):
        id = row.question_id
        named = [
            tier
            for unit in units(trial.spec, [groups[id]] if id in groups else [])
            for tier in (tiers(trial.spec, unit) if unit.system == row.system else ())
            if row.budget in ("", str(tier.budget or "vendor")) and row.run in ("", str(tier.run))
        ]
        if not named:
            raise InputError(f"{row.place}: {trial} has no such system, question, budget and run.")
        fitting = [blanks(tier)[id] for tier in named if id in blanks(tier)]
        # Rows without a verdict come first, so that the file need not say which of them it means.
        fitting = [each for each in fitting if not each.only_compared] or fitting
        by_formula += not fitting
        if len({each.answer for each in fitting}) > 1:
            raise InputError(f'{row.place}: this fits different answers. Add "budget" and "run".')
        for verdict in (each.model_copy(update={"score": row.score}) for each in fitting):
            if new.setdefault(verdict.row, verdict) != verdict:
                raise InputError(f"{row.place}: an earlier row gives this answer another score.")
    if not new:
        raise InputError(f"{path} has no score for a row of {trial} that needs a judge.")
    if by_formula:
        log.warning("%s: %d rows were passed over, because no judge scores them.", path, by_formula)
    if compared := sum(verdict.only_compared for verdict in new.values()):
        log.warning("%s: %d rows have a verdict, and are only compared with it.", path, compared)
    return list({each.row: each for each in (*trial.spec.verdicts, *new.values())}.values())


def _blank_verdicts(checklist: Checklist, tier: Unit) -> dict[str, OwnVerdict]:
    """By question id, a verdict to fill in for each answer that a formula has not scored."""
    verdicts = {row.question_id: row for row in checklist.rows("judge", tier, JudgeRow)}
    blanks = {}
    for row in checklist.rows("answer", tier, AnswerRow):
        if verdict := verdicts.get(id := row.question_id):
            is_unscored = verdict.score is None or row.error_type == "answer_failed"
            is_open = is_unscored or verdict.metric == OWN_VERDICT
            if is_open or verdict.judge:
                fields = {"answer": digest(row.prediction), "only_compared": not is_open}
                blanks[id] = OwnVerdict(**tier.whose(id) | fields, score=0)
    return blanks
