"""A protocol applied to a spec: its prompts, its graders and what it sends to the models."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Literal

from ...core.errors import InputError, suggest
from ...core.metadata import RULES, Metadata
from ...core.reasoning import without_reasoning
from ...core.records import Prompt, Question
from ...core.remedy import ChooseFrom, Option
from ...core.rows import QuestionRow
from ...core.spec import ModelSpec, Spec
from ...data.datasets.benchmark import Benchmark, benchmark_of
from ...data.datasets.locomo import LOCOMO
from ..graders import GRADERS, Grader
from ..judge_replies import CORRECTNESS, REFUSAL, YES_NO, Labels, read_verdict
from ..metrics import LOCOMO_METRICS, is_error_message, locomo_exact, measure
from .definitions import PROMPTS, PROTOCOLS, Definition, Sampling, Slots, Template, Upstream

_OWN_PROMPTS = Path(__file__).parent / "prompts"
# A small cap empties the reply of a model that thinks first, so only these are sent one.
_NEVER_THINKS = re.compile(r"[:/](?:chat)?gpt-[34]")
_END_OF_THINKING = re.compile(r"[<\[]/mem_thinking[>\]]")
_ANY_REFERENCE = "Each line is a whole reference. An answer needs to match only one of them."
# Says how the model in a role is used otherwise than upstream.
Compare = Callable[[str, ModelSpec, Sampling], Iterator[str]]


def load_protocol(spec: Spec, benchmark: Benchmark, rules: int = RULES) -> "Protocol":
    """`rules` is the edition of memtrial's scoring rules that the trial began under."""
    published = PROTOCOLS[benchmark.protocol].corrects if rules < RULES else None
    name = spec.protocol or published or benchmark.protocol
    if name not in PROTOCOLS:
        hint, choose = suggest(name, PROTOCOLS), ChooseFrom("protocols", tuple(PROTOCOLS))
        raise InputError(f'unknown protocol "{name}".{hint} ', choose)
    for metric in set(spec.metrics.values()) - (known := GRADERS.keys() - {"refusal_judge"}):
        hint = suggest(metric, known) or f" Choose from: {', '.join(sorted(known))}."
        raise InputError(f'metrics: unknown metric "{metric}".{hint}')
    judges = [model.model for model in (*spec.judges, spec.fallback_judge) if model]
    if spec.panel and spec.judge is None:
        panel, judge = Option("--panel"), Option("--judge")
        raise InputError(panel, " adds judges to a first one. Name that with ", judge, ".")
    if spec.panel and len(set(judges)) < len(judges):
        raise InputError(f"panel: each judge has one vote, but the judges are {', '.join(judges)}.")
    definition = PROTOCOLS[name]
    definition = definition.variants.get(benchmark.format, definition)
    prompted = {grader for each in PROTOCOLS.values() for grader in each.prompted}
    for metric in sorted(prompted.intersection(spec.metrics.values()) - {*definition.prompted}):
        raise InputError(f'metrics: the protocol {name} has no prompt for "{metric}".')
    return Protocol(name, definition, spec, benchmark, rules)


def protocol_of(metadata: Metadata) -> "Protocol":
    return load_protocol(metadata.spec, benchmark_of(metadata.dataset), metadata.protocol.rules)


class Protocol:
    def __init__(
        self, name: str, definition: Definition, spec: Spec, benchmark: Benchmark, rules: int
    ) -> None:
        self.name, self.rules = name, rules
        self.has_letter_rule = definition.has_letter_rule or rules < RULES
        self.reader = _with_cap(_reader_of(spec), definition.reader)
        self.judge = _with_cap(spec.judge, definition.judge)
        self.panel = [each for model in spec.panel if (each := _with_cap(model, definition.judge))]
        self._definition, self._spec = definition, spec
        self._for_formulas = (LOCOMO if definition.has_locomo_formulas else benchmark).for_formulas
        self._grader = cache(lambda name: GRADERS[name](name, self))
        for key in sorted(spec.prompts.keys() - definition.prompts.keys()):
            hint = suggest(key, definition.prompts) or f" It has: {', '.join(definition.prompts)}."
            raise InputError(f'prompts: the protocol {name} has no prompt "{key}".{hint}')
        self._sources = {key: self._source(key) for key in definition.prompts}
        self._prompt = cache(lambda key: self._sources[key].load())

    @property
    def roles(self) -> dict[str, ModelSpec | None]:
        """The models by role. A panel's are "judge 2" and so on."""
        panel = {f"judge {seat}": model for seat, model in enumerate(self.panel, 2)}
        return {"reader": self.reader, "judge": self.judge} | panel

    @property
    def prompt_hashes(self) -> dict[str, str]:
        return {key: source.digest for key, source in self._sources.items()}

    def departures(self, compare: Compare) -> Iterator[str]:
        """How the trial departs from what the protocol's authors did."""
        definition = self._definition
        for each in definition.departures:
            yield each if isinstance(each, str) else " ".join(each)
        for key in sorted(self._spec.prompts):
            yield f'The prompt "{key}" is the user\'s own.'
        for category, metric in sorted(self._spec.metrics.items()):
            if metric != (usual := definition.metrics.get(category, definition.metric)):
                yield f"{category} is scored by {metric}, not by {usual}."
        if not any(source in PROMPTS for source in definition.prompts.values()):
            return
        if self.judge is None:
            yield "No judge was named, so this protocol's judge prompts are not used."
        else:
            yield from compare("judge", self.judge, definition.judge)
        if self.reader:
            yield from compare("reader", self.reader, definition.reader)

    def counts(self, question: Question) -> bool:
        return self._definition.counts_unanswerable or not question.unanswerable

    def prepare(self, roles: Collection[Literal["reader", "judge"]]) -> None:
        """Fetch the prompts that these roles need, so that a failure comes before any spending."""
        for key in self._sources:
            role = "reader" if key == "reader" else "judge"
            if role in roles and getattr(self, role):
                self._prompt(key)

    def reader_prompt(
        self,
        question: Question,
        context: str,
        speakers: Sequence[str] = (),
        last_date: datetime | None = None,
        closed_book: bool = False,
    ) -> Prompt:
        """A prompt with choices already demands an answer, so `closed_book` does not change it."""
        choices = zip(self._definition.letters, question.choices, strict=False)
        text = "\n".join([question.text, *(f"({letter}) {choice}" for letter, choice in choices)])
        slots = Slots(text, context, question.date, last_date, tuple(speakers))
        if closed_book and not question.choices:
            return _own_template("closed_book", "closed_book.jinja").load()(slots)
        return self._prompt("reader")(slots)

    def prompt_for(self, row: QuestionRow, context: str, closed_book: bool = False) -> Prompt:
        """The reader's prompt for one of a trial's questions."""
        question = row.as_question()
        return self.reader_prompt(question, context, row.speakers, row.last_date, closed_book)

    def read_answer(self, reply: str) -> str:
        """The answer in a reader's reply, without the thinking that a protocol asks for first."""
        reply = without_reasoning(reply)
        # Where nothing follows the thinking, the thinking is all the answer there is.
        reply = _END_OF_THINKING.split(reply)[-1].strip() or reply
        marker = self._definition.answer_marker
        return (reply.rpartition(marker)[2] if marker else reply).strip()

    def measure(self, question: Question, prediction: str) -> dict[str, float]:
        """The value of every formula, by name."""
        instead = LOCOMO_METRICS if self._for_formulas is LOCOMO.for_formulas else None
        if self.rules < RULES:
            instead = LOCOMO_METRICS | {"exact": locomo_exact}
        return measure(self._for_formulas(question), prediction, instead)

    def is_error(self, question: Question, prediction: str) -> bool:
        """Whether an answer is an error message, and so a failure that no grader sees."""
        return self.rules == RULES and is_error_message(question, prediction)

    def grader(self, question: Question) -> Grader:
        """F1 stands in for a grader that needs a judge, if the spec names none."""
        names = {**self._definition.metrics, **self._spec.metrics}
        name = names.get(question.category, self._definition.metric)
        if self.judge is None and self._grader(name).needs_judge:
            return self._grader("f1")
        return self._grader("refusal_judge" if name == "judge" and question.unanswerable else name)

    def judge_prompt(self, question: Question, prediction: str) -> Prompt | None:
        metric = self.grader(question).name
        if metric not in ("judge", "refusal_judge"):
            return None
        key = f"{metric}.{question.category}"
        key = key if key in self._sources else metric
        # Published prompts and the user's go as they are.
        is_users = key in self._spec.prompts or metric in self._spec.prompts
        is_ours = isinstance(self._sources[key], Template) and not is_users
        reference = " OR ".join(question.references)
        if is_ours and question.alternatives:
            reference = "\n- ".join((_ANY_REFERENCE, *question.references))
        prompt, labels = self.fill(key, question, reference, prediction), self._labels(question)
        return replace(prompt, verdicts=(labels.accept, labels.reject[0])) if is_ours else prompt

    def fill(self, name: str, question: Question, reference: str, prediction: str) -> Prompt:
        """One of the judge's prompts, which compares `prediction` with `reference`."""
        slots = Slots(
            question.text,
            date=question.date,
            reference=reference,
            prediction=prediction,
            category=question.category,
            rubric=question.rubric,
        )
        return self._prompt(name)(slots)

    def read_verdict(self, question: Question, reply: str) -> bool | None:
        return read_verdict(reply, self._labels(question))

    def cuts_verdicts(self, judge: ModelSpec) -> bool:
        """Whether the protocol means its token cap to end this judge's reply after the verdict."""
        definition = self._definition
        return definition.verdict_comes_first and judge.max_tokens == definition.judge.max_tokens

    def _labels(self, question: Question) -> Labels:
        ours = REFUSAL if question.unanswerable else CORRECTNESS
        return YES_NO if self._definition.says_yes_or_no else ours

    def _source(self, key: str) -> Template | Upstream:
        # The user's `judge` also stands for each `judge.CATEGORY` that they do not give.
        for name in (key, key.partition(".")[0]):
            if name in self._spec.prompts:
                return Template(name, self._spec.prompts[name])
        source = self._definition.prompts[key]
        if source in PROMPTS:
            return PROMPTS[source]
        if self.rules < RULES and source == "strict.jinja":
            source = "strict-0.2.jinja"
        return _own_template(key, source)


@cache
def _own_template(name: str, file: str) -> Template:
    return Template(name, (_OWN_PROMPTS / file).read_text(encoding="utf-8"))


def _reader_of(spec: Spec) -> ModelSpec | None:
    """A reader that can't reason while it has tools reads every entry without reasoning."""
    has_tools = any(spec.tool_calls_of(each) or each.model_writes for each in spec.systems)
    reader = spec.reader
    if reader and has_tools and reader.reasoning_bars_tools and not reader.reasoning_effort:
        return reader.model_copy(update={"reasoning_effort": "none"})
    return reader


def _with_cap(model: ModelSpec | None, sampling: Sampling) -> ModelSpec | None:
    """The protocols' temperature, 0, needs no filling in: every model that takes it is sent it."""
    if model and model.max_tokens is None and _NEVER_THINKS.search(model.model):
        return model.model_copy(update={"max_tokens": sampling.max_tokens})
    return model
