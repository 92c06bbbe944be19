"""Writing a conversation's questions: what is asked for, drafting, and the checks by a model."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Self

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import Field, field_validator, model_validator

from ..core.digest import digest, slug
from ..core.errors import CallFailed, InputError, Overflow, Stopped, TimedOut
from ..core.reasoning import without_reasoning
from ..core.records import Conversation, Prompt, Question
from ..core.remedy import Option
from ..core.retry import GivenUp
from ..core.rows import CallRow
from ..core.spec import Count, ModelSpec, OneOrMany, Spec
from ..core.text import at_home
from ..core.words import terms
from ..data.datasets.own_format import OWN
from ..data.logs.messages import LogOptions
from ..scoring.metrics import declines, same_answer
from ..scoring.prices import cost_of_call
from ..scoring.protocols.protocol import load_protocol
from ..trial.attempt.models import Caller, ModelRequest, Models
from ..trial.folder.journal import Journal, journalled
from .drafts import ACROSS_PASSAGES, Draft, Slot, json_in, read_draft, reject_duplicate, slots_of
from .passages import Line, Passage, Passages, find_quote

MOST_TAKEN = 10
QUESTIONS_PER_SEARCH = 10
_JINJA = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "prompts"),
    undefined=StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
)
_TAG = re.compile(r"<(?=[\s/]*(?:passage|question|answer)\b)", re.IGNORECASE)
# A log's text can't close the tag around it. The stand-in is no word, so quotes still match.
_JINJA.filters["sealed"] = lambda text: _TAG.sub("‹", text)
# A reply's text, and the reason why it can't be used, if there is one.
Reply = tuple[str, str | None]


class GenerateRequest(LogOptions):
    """`questions` is for each conversation. `window` is the most history in a prompt, in tokens."""

    logs: OneOrMany[str] = Field(min_length=1)
    writer: ModelSpec
    output: Path
    checker: ModelSpec | None = None
    questions: Annotated[Count, Field(le=1000)] = 10
    tries: Annotated[Count, Field(le=10)] = 3
    window: int = Field(3000, ge=200, le=1_000_000)
    max_tokens: Count | None = None
    unmasked: bool = False

    @field_validator("output")
    @classmethod
    def _names_a_format(cls, output: Path) -> Path:
        if output.suffix.lower() not in (".jsonl", ".json", ".xlsx"):
            raise ValueError(f'"{output}" must end in .jsonl, .json or, for review, .xlsx')
        return at_home(output)

    @model_validator(mode="after")
    def _caps_the_models(self) -> Self:
        for role in ("writer", "checker") if self.max_tokens else ():
            if model := getattr(self, role):
                capped = model.model_copy(update={"max_tokens": self.max_tokens})
                object.__setattr__(self, role, capped)
        return self

    @property
    def model_of_checks(self) -> ModelSpec:
        return self.checker or self.writer

    @property
    def models(self) -> list[ModelSpec]:
        return list(dict.fromkeys((self.writer, self.model_of_checks)))

    @property
    def folder(self) -> Path:
        """Where the replies are kept. ours.jsonl and ours.xlsx share it, and so are paid once."""
        return self.output.with_suffix(".generate")

    def paid(self, spec: Spec) -> list[float | None]:
        """The cost of each call that the folder has a reply to."""
        calls = journalled(self.folder.glob("calls/*.jsonl"))
        return [cost_of_call(call, spec.prices) for call in calls]


class Drafting:
    """Drafts and checks the questions of one conversation. A prompt is only ever paid for once."""

    def __init__(
        self, conversation: Conversation, request: GenerateRequest, models: Models
    ) -> None:
        self._conversation, self._request, self._models = conversation, request, models
        row = CallRow(
            stage="answer", system="generate", run=1, conversation_id=conversation.id, model=""
        )
        journal = Journal(request.folder / "calls" / f"{slug(conversation.id)}.jsonl")
        self._caller, checker = Caller(journal, row), request.model_of_checks
        # The reader's and the judge's prompts of a trial, so that this is the line `oracle`.
        self._protocol = load_protocol(Spec(reader=checker, judge=checker, protocol="strict"), OWN)
        self._passages = Passages(conversation, request.window)
        self._speakers = {turn.speaker for each in conversation.sessions for turn in each.turns}
        # The questions are asked on the day after the history ends.
        last = max((each.date for each in conversation.sessions if each.date), default=None)
        self._date = last + timedelta(days=1) if last and last.year < datetime.max.year else last
        self._asked: set[Prompt] = set()
        self._followed: set[Draft] = set()
        # Every draft, kept or rejected.
        self.drafts: list[Draft] = []

    def run(self, user: str) -> tuple[Question, ...]:
        """The questions that pass, in the order of their evidence. `user` is the id in the log."""
        slots = slots_of(self._conversation, user, self._request.questions)
        for attempt in range(self._request.tries):
            new = self._draft(slots, attempt)
            drafts = list(new.values())
            self._check_answers(drafts)
            self._check_history(drafts)
            slots = [slot for slot in slots if slot not in new or new[slot].reason]
        kept = sorted((each for each in self.drafts if not each.reason), key=lambda d: d.evidence)
        name = slug(self._conversation.id)
        return tuple(self._question(draft, f"{name}:{n}") for n, draft in enumerate(kept))

    def _draft(self, slots: list[Slot], attempt: int) -> dict[Slot, Draft]:
        planned = []
        for slot in slots:
            focus, shown = self._material(slot, attempt)
            lines = [line for passage in shown for line in passage.lines]
            taken = [
                draft.question
                for draft in self.drafts
                if not set(draft.evidence).isdisjoint(lines)
                and (not draft.reason or draft.category == slot.category)
            ][-MOST_TAKEN:]
            about = {"kind": slot.category, "first_person": "user" in self._speakers}
            prompt = _prompt("write", **about, passages=shown, focus=focus, taken=taken)
            # In a short history two slots can come to one prompt, which would get one reply.
            if prompt not in self._asked:
                self._asked.add(prompt)
                planned.append((slot, lines, prompt))
        replies = self._ask("write", [prompt for *_, prompt in planned])
        new, names = {}, set(terms(" ".join(self._speakers)))
        for (slot, lines, _), (text, problem) in zip(planned, replies, strict=True):
            if problem:
                (draft := Draft(slot.category)).reject("no_reply", problem)
            else:
                draft = read_draft(slot.category, text, lines, names)
            reject_duplicate(draft, [each for each in self.drafts if not each.reason])
            self.drafts.append(draft)
            new[slot] = draft
        return new

    def _material(self, slot: Slot, attempt: int) -> tuple[Passage, list[Passage]]:
        """Changed facts are rare, so one that made an earlier draft stale is asked about."""
        for draft in self.drafts if slot.category == "knowledge_update" else ():
            if draft.reason == "stale" and draft.change and draft not in self._followed:
                self._followed.add(draft)
                shown = self._passages.around([draft.change, *draft.evidence])
                return shown[-1], shown
        focus = slot.focus(self._passages, attempt)
        across = slot.category in ACROSS_PASSAGES
        return focus, self._passages.with_related(focus) if across else [focus]

    def _check_answers(self, drafts: list[Draft]) -> None:
        """The evidence alone must lead to the answer, and a guess must miss it."""
        prompts = {
            d: self._protocol.reader_prompt(self._question(d), Passage(tuple(d.evidence)).text)
            for d in drafts
            if d.answerable and not d.reason
        }
        for draft, answer, right in self._graded("evidence", prompts):
            if not right:
                draft.reject("unsupported", answer)
        prompts = {d: _prompt("guess", question=d.question) for d in prompts if not d.reason}
        for draft, answer, right in self._graded("guess", prompts):
            if right:
                draft.reject("guessable", answer)

    def _check_history(self, drafts: list[Draft]) -> None:
        """No other turn may give another answer, and none may answer an unanswerable question.

        The model reads every window. A search by words would miss a change in other words.
        """
        searches, drafts = [], [draft for draft in drafts if not draft.reason]
        for window in self._passages.windows:
            open_ = [d for d in drafts if any(_could_upset(line, d) for line in window.lines)]
            for start in range(0, len(open_), QUESTIONS_PER_SEARCH):
                searches.append((window, open_[start : start + QUESTIONS_PER_SEARCH]))
        prompts = [_prompt("search", passage=window, drafts=some) for window, some in searches]
        replies = zip(self._ask("search", prompts), searches, strict=True)
        in_doubt = [each for reply, search in replies for each in _apply_findings(reply, *search)]
        for draft, detail in in_doubt:
            draft.reject("unchecked", detail)

    def _graded(self, step: str, prompts: dict[Draft, Prompt]) -> Iterator[tuple[Draft, str, bool]]:
        """Each draft with the answer to its prompt, and whether that is the draft's own."""
        judged, replies = [], self._ask(step, list(prompts.values()))
        for draft, (text, problem) in zip(prompts, replies, strict=True):
            answer = without_reasoning(text)
            if problem:
                draft.reject("unchecked", problem)
            elif (same := same_answer(answer, draft.answer)) or declines(answer):
                yield draft, answer, same
            elif prompt := self._protocol.judge_prompt(self._question(draft), answer):
                judged.append((draft, answer, prompt))
        replies = self._ask("judge", [prompt for *_, prompt in judged])
        for (draft, answer, _), (text, problem) in zip(judged, replies, strict=True):
            right = self._protocol.read_verdict(self._question(draft), text)
            if right is None or problem:
                draft.reject("unchecked", problem or text)
            else:
                yield draft, answer, right

    def _question(self, draft: Draft, id: str = "") -> Question:
        return Question(
            id,
            draft.question,
            draft.answer,
            draft.category,
            tuple(dict.fromkeys(line.turn_id for line in draft.evidence if draft.answerable)),
            self._date,
            superseded=draft.superseded,
        )

    def _ask(self, step: str, prompts: Sequence[Prompt]) -> list[Reply]:
        model = self._request.writer if step == "write" else self._request.model_of_checks
        calls = [(digest(each.user), step) for each in prompts]
        by_call = dict(zip(calls, prompts, strict=True))
        request = ModelRequest(self._caller, model, by_call, retry_rejected=False)
        replies = self._models.ask(request) if calls else {}
        return [_as_reply(replies[call], model) for call in calls]


def _prompt(name: str, **values: object) -> Prompt:
    return Prompt(_JINJA.get_template(f"{name}.jinja").render(values), json=name != "guess")


def _as_reply(call: CallRow | CallFailed, model: ModelSpec) -> Reply:
    """An outage stops the work, and costs no question. A prompt that is refused costs one."""
    if isinstance(call, Overflow) or (isinstance(call, CallRow) and call.prompt_cut):
        problem = f"A prompt does not fit the window of {model.model}. Lower "
        raise InputError(problem, Option("--window"), ", or serve the model with a larger window.")
    if isinstance(call, CallFailed):
        if call.retry or isinstance(call, TimedOut | GivenUp):
            raise Stopped(str(call).rstrip(".") + ".")
        return "", str(call)
    if call.reply_cut:
        return "", "the reply reached the token cap. Raise --max-tokens."
    return call.reply or "", call.error


def _could_upset(line: Line, draft: Draft) -> bool:
    """A changed fact has earlier states as a matter of course, so only what follows it counts."""
    if draft.category == "knowledge_update":
        return line > draft.evidence[-1]
    return not draft.answerable or line not in draft.evidence


def _apply_findings(
    reply: Reply, window: Passage, drafts: Sequence[Draft]
) -> Iterator[tuple[Draft, str]]:
    """Reject the drafts that a quoted finding upsets, and give those that stay in doubt."""
    text, problem = reply
    findings = json_in(text).get("found")
    numbered = {str(number): draft for number, draft in enumerate(drafts, 1)}
    if problem or not (
        isinstance(findings, list)
        and all(isinstance(f, dict) and str(f.get("number")) in numbered for f in findings)
    ):
        yield from ((draft, problem or text) for draft in drafts)
        return
    for finding in findings:
        draft, quote = numbered[str(finding["number"])], str(finding.get("quote") or "")
        lines = find_quote(quote, window.lines)
        if not lines:
            yield draft, f"the search found words that are not in the log: {quote}"
        elif upsetting := [line for line in lines if _could_upset(line, draft)]:
            draft.change = upsetting[-1]
            reason = "stale" if draft.change > draft.evidence[0] else "ambiguous"
            draft.reject(reason if draft.answerable else "answerable", draft.change.shown)
