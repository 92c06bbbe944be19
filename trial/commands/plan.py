"""What a trial would still take: calls, tokens, dollars and time. Spends and writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import ceil
from pathlib import Path
from statistics import mean

from pydantic import BaseModel

from ...adapters.memory.systems.baselines import SHIPPED_LIMIT
from ...core.context import count_tokens
from ...core.records import Prompt
from ...core.rows import AnswerRow, CallRow, JudgeRow, QuestionRow, RetrieveRow, Stage
from ...core.spec import ModelSpec, Spec, SystemSpec
from ...data.datasets import open_dataset
from ...scoring.graders.grader import Answer
from ...scoring.prices import cost_of_call, dollars, price_of, require_prices
from ..attempt.adapter import load_adapter
from ..attempt.asking import Call, call_of
from ..folder.journal import Journal, journalled
from ..folder.layout import Folder, Unit
from ..read.trial import BENCHMARK
from ..setup.request import Request
from ..setup.resolve import Resolved, resolve
from ..setup.selection import select
from ..status import Checklist, conversations_of

# Assumed until the folder holds calls to measure.
REPLY_TOKENS = {"answer": 15, "judge": 3}
CALL_SECONDS = 1.0
TURN_TOKENS = 45


class IngestPlan(BaseModel):
    """`tokens` go into the stores. `dollars` is None unless it is free or was measured before."""

    system: str
    stores: int
    tokens: int
    searches: int
    dollars: float | None


class ModelPlan(BaseModel):
    role: str
    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    dollars: float | None
    seconds: float


class Plan(BaseModel):
    """`dollars` is None if any part is unknown. `seconds` covers the reader and the judge."""

    conversations: int
    questions: int
    rows: int
    systems: list[IngestPlan]
    models: list[ModelPlan]
    calls: int
    dollars: float | None
    seconds: float


def plan(request: Request, path: Path, retry_failed: bool = False) -> Plan:
    trial = resolve(request, Folder(path))
    planner = _Planner(trial, retry_failed)
    spec, protocol = trial.metadata.spec, trial.protocol
    systems = [planner.ingest(system) for system in spec.systems if not system.given]
    roles = {"reader": protocol.reader, "judge": protocol.judge}
    if spec.max_cost is not None:
        require_prices((model.model for model in roles.values() if model), spec.prices)
    every = list(planner.checklist.all_tiers())
    for unit in every if any(roles.values()) else ():
        planner.count_calls(unit)
    models = [planner.model(role, model) for role, model in roles.items() if model]
    busy: dict[str, float] = defaultdict(float)
    for each in models:
        busy[each.model.partition(":")[0]] += each.seconds
    costs = [each.dollars for each in systems] + [each.dollars for each in models]
    return Plan(
        conversations=len({row.conversation_id for row in trial.questions}),
        questions=len(trial.questions),
        rows=sum(len(trial.groups[unit.group]) for unit in every),
        systems=systems,
        models=models,
        calls=sum(each.calls for each in models),
        dollars=None if None in costs else sum(cost or 0 for cost in costs),
        seconds=max(busy.values(), default=0),
    )


class _Planner:
    def __init__(self, trial: Resolved, retry_failed: bool) -> None:
        self._trial = trial
        self.checklist = Checklist(
            trial.folder, trial.metadata, trial.groups, BENCHMARK.stages, retry_failed
        )
        self._spec: Spec = trial.metadata.spec
        self._sizes: dict[str, int] = {}
        self._searched_again: dict[Unit, set[str]] = {}
        self._calls: Counter[str] = Counter()
        self._tokens: Counter[str] = Counter()
        self._templates: dict[tuple[str, str], dict[str, int]] = {}

    def ingest(self, system: SystemSpec) -> IngestPlan:
        conversations, searches = [], 0
        for unit in (unit for unit in self.checklist.units() if unit.system == system.label):
            lacking = self.checklist.searches_left(unit)
            conversations += conversations_of(lacking)
            for tier, rows in lacking.items():
                self._searched_again[tier] = {row.question_id for row in rows}
                searches += len(rows)
        return IngestPlan(
            system=system.label,
            stores=len(conversations),
            tokens=sum(map(self._size, conversations)),
            searches=searches,
            dollars=self._ingest_dollars(system, conversations) if conversations else 0,
        )

    def count_calls(self, unit: Unit) -> None:
        """Assumes that no system fails from here on."""
        checklist, protocol = self.checklist, self._trial.protocol
        again = self._searched_again.get(unit, set())
        reads = checklist.includes("answer", unit)
        stages: tuple[Stage, ...] = ("answer", "judge") if reads else ("judge",)
        if not again and all(checklist.status(stage, unit) == "done" for stage in stages):
            return
        contexts = {
            row.question_id: row
            for row in checklist.rows("retrieve", unit, RetrieveRow)
            if row.question_id not in again
        }
        answers = {
            row.question_id: row
            for row in checklist.rows("answer", unit, AnswerRow)
            if row.question_id not in again and not (reads and self._is_asked_again(row))
        }
        verdicts = checklist.rows("judge", unit, JudgeRow)
        judged = {row.question_id for row in verdicts if row.score is not None} & answers.keys()
        read, replied = (_replied(self._trial.folder, stage, unit) for stage in ("answer", "judge"))
        not_asked = checklist.not_asked(unit)
        judges = protocol.judge and self._spec.system(unit.system).given != "scores"
        for question in self._trial.groups[unit.group]:
            id = question.question_id
            before = answers.get(id) or contexts.get(id)
            if id in not_asked or (before and before.error_type):
                continue
            if protocol.reader and reads and id not in answers:
                known = contexts.get(id)
                size = known.context_tokens if known else self._context(unit, question)
                self._add("answer", question, size, read)
            if judges and id not in judged:
                self._add("judge", question, REPLY_TOKENS["answer"], replied)

    def _is_asked_again(self, answer: AnswerRow) -> bool:
        overflow = answer.error_type == "system_error" and self.checklist.retry_failed
        return overflow or answer.error_type == "answer_failed"

    def model(self, role: str, model: ModelSpec) -> ModelPlan:
        stage: Stage = "answer" if role == "reader" else "judge"
        earlier = self._earlier(stage)
        calls = self._calls[stage]
        reply = mean(c.output_tokens or 0 for c in earlier) if earlier else REPLY_TOKENS[stage]
        seconds = mean(call.seconds for call in earlier) if earlier else CALL_SECONDS
        price, output = price_of(model.model, self._spec.prices), round(calls * reply)
        return ModelPlan(
            role=role,
            model=model.model,
            calls=calls,
            input_tokens=self._tokens[stage],
            output_tokens=output,
            dollars=price and dollars(price, self._tokens[stage], output, 0) if calls else 0,
            seconds=ceil(calls / self._spec.concurrency) * seconds,
        )

    def _add(self, stage: Stage, row: QuestionRow, filling: int, replied: set[Call]) -> None:
        """Count a question's calls. `filling` is the tokens of the context or of the answer."""
        if (stage, row.question_id) not in self._templates:
            self._templates[stage, row.question_id] = {
                part: count_tokens((prompt.system or "") + prompt.user)
                for part, prompt in self._empty_prompts(stage, row).items()
            }
        for part, template in self._templates[stage, row.question_id].items():
            if (row.question_id, part) not in replied:
                self._calls[stage] += 1
                self._tokens[stage] += template + filling

    def _empty_prompts(self, stage: Stage, row: QuestionRow) -> Mapping[str, Prompt]:
        protocol, question = self._trial.protocol, row.as_question()
        if stage == "judge":
            return protocol.grader(question).requests(question, Answer(""))
        prompt = protocol.reader_prompt(
            question, "", speakers=row.speakers, last_date=row.last_date
        )
        return {"": prompt}

    def _context(self, unit: Unit, question: QuestionRow) -> int:
        system = self._spec.system(unit.system)
        whole = self._size(question.conversation_id)
        evidence = count_tokens("\n".join(question.evidence))
        fixed = {"nothing": 0, "everything": whole, "evidence": evidence}
        memories = system.top_k or (None if unit.budget else SHIPPED_LIMIT)
        most = memories * TURN_TOKENS if memories else whole
        return fixed.get(system.traits.delivers, min(unit.budget or whole, whole, most))

    def _size(self, conversation_id: str) -> int:
        if not self._sizes:
            dataset = open_dataset(self._spec.dataset)
            self._sizes = select(dataset, self._spec, self._trial.protocol.counts).tokens
        return self._sizes[conversation_id]

    def _ingest_dollars(self, system: SystemSpec, conversations: list[str]) -> float | None:
        adapter = load_adapter(system, self._trial.adapter_files)
        models = adapter.system.inner_models(adapter.options)
        if self._spec.max_cost is not None:
            require_prices(models, self._spec.prices)
        if adapter.system.files_only and not models:
            return 0
        calls = [call for call in self._earlier("ingest") if call.system == system.label]
        costs = [cost_of_call(call, self._spec.prices) for call in calls]
        if not calls or None in costs:
            return None
        stores = {call.store: self._size(call.conversation_id) for call in calls}
        per_token = sum(cost or 0 for cost in costs) / sum(stores.values())
        return per_token * sum(map(self._size, conversations))

    def _earlier(self, stage: Stage) -> list[CallRow]:
        return list(journalled(self._trial.folder.journals(stage)))


def _replied(folder: Folder, stage: Stage, unit: Unit) -> set[Call]:
    return {call_of(row) for row in Journal(folder.journal(stage, unit)).read() if not row.error}
