"""The ways to finish a trial in place when the judge or the reader cannot: what `rescore` adds."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from ...core.digest import digest
from ...core.errors import InputError, suggest
from ...core.rows import AnswerRow, JudgeRow
from ...core.spec import OWN_VERDICT, OwnVerdict
from ...data.verdicts import read_verdicts
from ..folder.layout import Folder, Unit, by_group
from ..status import Checklist

log = logging.getLogger("memtrial")


@dataclass(frozen=True)
class Finishing:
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
                raise InputError(f"{folder.path} has no judge to fall back from. See --judge.")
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
            fields["verdicts"] = _with_verdicts(folder, self.verdicts)
        return fields


def _with_verdicts(folder: Folder, path: Path) -> list[OwnVerdict]:
    """The user's verdicts so far, and the file's. It never overrules a judge or a formula."""
    metadata, questions = folder.metadata(), folder.questions()
    checklist = Checklist(folder, metadata, by_group(questions), ())
    groups = {row.question_id: row.group_id for row in questions}
    tiers: dict[tuple[str, str], list[Unit]] = defaultdict(list)
    for tier in checklist.all_tiers():
        tiers[tier.system, tier.group].append(tier)
    open_answers = cache(partial(_open_answers, checklist))

    new: dict[tuple[Unit, str], OwnVerdict] = {}
    judged = 0
    for row in read_verdicts(path):
        id = row.question_id
        named = [
            tier
            for tier in tiers.get((row.system, groups.get(id, "")), ())
            if row.budget in ("", str(tier.budget or "vendor")) and row.run in ("", str(tier.run))
        ]
        if not named:
            raise InputError(
                f"{row.place}: {folder.path} has no such system, question, budget and run."
            )
        answers = {tier: open_answers(tier)[id] for tier in named if id in open_answers(tier)}
        judged += not answers
        if len(set(answers.values())) > 1:
            raise InputError(f'{row.place}: this fits different answers. Add "budget" and "run".')
        for tier, answer in answers.items():
            verdict = OwnVerdict(**tier.whose(id), score=row.score, answer=digest(answer))
            if new.setdefault((tier, id), verdict) != verdict:
                raise InputError(f"{row.place}: an earlier row gives this answer another score.")
    if not new:
        raise InputError(f"{path} has no score for a row that lacks a verdict in {folder.path}.")
    if judged:
        log.warning(
            "%s: %d rows were passed over, because they have a verdict already.", path, judged
        )
    every = (*metadata.spec.verdicts, *new.values())
    return list({(v.system, v.budget, v.run, v.question_id): v for v in every}.values())


def _open_answers(checklist: Checklist, tier: Unit) -> dict[str, str | None]:
    """The answers that the user may judge: without a verdict, refused by the reader, or theirs."""
    verdicts = {row.question_id: row for row in checklist.rows("judge", tier, JudgeRow)}
    return {
        row.question_id: row.prediction
        for row in checklist.rows("answer", tier, AnswerRow)
        if (verdict := verdicts.get(row.question_id))
        if verdict.score is None
        or verdict.metric == OWN_VERDICT
        or row.error_type == "answer_failed"
    }
