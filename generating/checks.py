"""The checks of a draft that ask a model: from its evidence, from nothing, and in the history."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from ..core.language.reasoning import without_reasoning
from ..core.records import Prompt, Question
from ..core.spec import ModelSpec, Spec
from ..data.datasets.own.benchmark import OWN
from ..scoring.metrics.refusal import declines
from ..scoring.protocols.protocol import load_protocol
from .calls import Calls, Said
from .drafts import Draft
from .passages import Line, Passage, Passages, find_quote, words
from .prompting import json_in, prompt

QUESTIONS_PER_SEARCH = 10


class Checks:
    """Each takes drafts, and passes over those that are already rejected."""

    def __init__(self, calls: Calls, model: ModelSpec, asked_on: datetime | None) -> None:
        self._calls, self._model, self._asked_on = calls, model, asked_on
        # The reader's and the judge's prompts of a trial, so that this is the line `oracle`.
        self._protocol = load_protocol(Spec(reader=model, judge=model, protocol="strict"), OWN)

    def from_evidence(self, drafts: Sequence[Draft]) -> None:
        """The evidence alone must lead to the answer."""
        drafts = [draft for draft in drafts if draft.answerable and not draft.reason]
        prompts = [
            self._protocol.reader_prompt(self._question(draft), Passage(tuple(draft.evidence)).text)
            for draft in drafts
        ]
        for draft, answer, right in self._graded(drafts, "evidence", prompts):
            if not right:
                draft.reject("unsupported", answer)

    def from_nothing(self, drafts: Sequence[Draft]) -> None:
        """A guess must miss it."""
        drafts = [draft for draft in drafts if draft.answerable and not draft.reason]
        prompts = [prompt("guess", question=draft.question) for draft in drafts]
        for draft, answer, right in self._graded(drafts, "guess", prompts):
            if right:
                draft.reject("guessable", answer)

    def in_history(self, drafts: Sequence[Draft], passages: Passages) -> None:
        """No later turn may change an answer, and no turn at all may answer an unanswerable one.

        The model reads every window. A search by words would miss a change in other words.
        """
        searches = []
        for window in passages.windows:
            open_ = [
                draft
                for draft in drafts
                if not draft.reason and any(_could_upset(line, draft) for line in window.lines)
            ]
            for start in range(0, len(open_), QUESTIONS_PER_SEARCH):
                searches.append((window, open_[start : start + QUESTIONS_PER_SEARCH]))
        prompts = [prompt("search", passage=window, drafts=some) for window, some in searches]
        replies = self._calls.ask(self._model, "search", prompts)
        unclear = [
            each
            for (window, some), said in zip(searches, replies, strict=True)
            for each in _apply_findings(said, window, some)
        ]
        for draft, detail in unclear:
            draft.reject("unchecked", detail)

    def _graded(
        self, drafts: Sequence[Draft], step: str, prompts: Sequence[Prompt]
    ) -> Iterator[tuple[Draft, str, bool]]:
        """Each draft with the answer to its prompt, and whether that is the draft's own."""
        judged = []
        for draft, said in zip(drafts, self._calls.ask(self._model, step, prompts), strict=True):
            answer = without_reasoning(said.text)
            if said.problem:
                draft.reject("unchecked", said.problem)
            elif (same := words(answer) == words(draft.answer)) or declines(answer):
                yield draft, answer, same
            elif request := self._protocol.judge_prompt(self._question(draft), answer):
                judged.append((draft, answer, request))
        replies = self._calls.ask(self._model, "judge", [request for *_, request in judged])
        for (draft, answer, _), said in zip(judged, replies, strict=True):
            right = self._protocol.read_verdict(self._question(draft), said.text)
            if right is None or said.problem:
                draft.reject("unchecked", said.problem or said.text)
            else:
                yield draft, answer, right

    def _question(self, draft: Draft) -> Question:
        return Question("", draft.question, draft.answer, draft.category, date=self._asked_on)


def _could_upset(line: Line, draft: Draft) -> bool:
    """The old state of a changed fact is known, so only what follows the new one counts."""
    if not draft.answerable:
        return True
    since = draft.evidence[-1 if draft.category == "knowledge_update" else 0]
    return line.position > since.position and line not in draft.evidence


def _apply_findings(
    said: Said, window: Passage, drafts: Sequence[Draft]
) -> Iterator[tuple[Draft, str]]:
    """Reject the drafts that a quoted finding upsets, and give those that stay in doubt."""
    findings = (json_in(said.text) or {}).get("found")
    numbered = {str(number): draft for number, draft in enumerate(drafts, 1)}
    if said.problem or not (
        isinstance(findings, list)
        and all(isinstance(f, dict) and str(f.get("number")) in numbered for f in findings)
    ):
        yield from ((draft, said.problem or said.text) for draft in drafts)
        return
    for finding in findings:
        draft, quote = numbered[str(finding["number"])], str(finding.get("quote") or "")
        lines = find_quote(quote, window.lines)
        if not lines:
            yield draft, f"the search found words that are not in the log: {quote}"
        elif upsetting := [line for line in lines if _could_upset(line, draft)]:
            draft.change = upsetting[-1]
            draft.reject("stale" if draft.answerable else "answerable", draft.change.shown)
