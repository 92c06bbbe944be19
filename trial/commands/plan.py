"""What a trial would still take: calls, tokens, dollars and time. Spends and writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from math import ceil, inf
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from ...adapters.models.client import TOKEN_CAP
from ...adapters.models.look_up import require_batches
from ...adapters.models.pacing import limited_tokens
from ...core.context import count_tokens
from ...core.rows import AnswerRow, CallRow, JudgeRow, RetrieveRow, StageName
from ...core.spec import ModelSpec, SystemSpec
from ...core.text import plural
from ...report.wording import duration, money
from ...scoring.prices import PromptSizes, cost_of_call, price_of, prices_of, require_prices, total
from ..attempt.adapter import load_adapter
from ..attempt.attempt import Attempt
from ..attempt.batches import BatchRecord
from ..attempt.models import Call, call_of
from ..folder.folder import Folder, Unit
from ..folder.journal import Journal, journalled
from ..setup.entries import require_usable
from ..setup.from_trials import begun_from
from ..setup.prepare import context_tokens, require_prompts_fit
from ..setup.request import Request
from ..setup.resolve import Resolved, require_current, resolve
from ..stage import Checklist, by_system, conversations_of, stage_names

# Assumed until the folder holds calls to measure.
REPLY_TOKENS = {"answer": 15, "judge": 3}
CALL_SECONDS = 1.0
# A reader with tools is taken to make so many calls. The tokens are those of describing them.
TOOL_CALLS = 3
TOOL_TOKENS = 300
CONTEXT_MARK = "<the context>"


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
    batch: bool = False
    # With `until_settled`: the fewest conversations that it may take. The rest is for all of them.
    first_look: int | None = None
    max_cost: float | None = None

    def describe_size(self) -> str:
        questions, rows = plural(self.questions, "question"), plural(self.rows, "row")
        return f"Plan: {questions} in {plural(self.conversations, 'conversation')}, {rows}."

    def describe_total(self) -> str:
        known = sum(x.dollars or 0 for x in self.systems) + sum(x.dollars or 0 for x in self.models)
        cost = money(known) + (" plus what is unknown" if self.dollars is None else "")
        time = "in batches of up to a day" if self.batch else f"about {duration(self.seconds)}"
        cap = "There is no cap." if self.max_cost is None else f"The cap is ${self.max_cost:g}."
        text = f"{self.calls:,} reader and judge calls, {time}. Estimated cost: {cost}. {cap}"
        if self.first_look:
            text += f" It may be settled after {self.first_look:,} conversations, and take less."
        return text

    def describe(self) -> str:
        """For a log: a line for the whole, and one for each part that is not free."""
        parts = {f"{m.role} {m.model}, {plural(m.calls, 'call')}": m.dollars for m in self.models}
        parts |= {f"{s.system}, {plural(s.stores, 'store')}": s.dollars for s in self.systems}
        paid = (f"  {name}: {money(cost)}" for name, cost in parts.items() if cost != 0)
        return "\n".join([f"{self.describe_size()} {self.describe_total()}", *paid])


def plan(request: Request, path: Path, retry_failed: bool = False) -> Plan:
    """What the request would take. It refuses what `run` would, as far as that needs no call."""
    with request.loader, TemporaryDirectory(prefix="memtrial-") as scratch:
        if request.sources and not Folder(path).is_trial():
            Folder(path).check_vacant()
            path = Path(scratch)
        with begun_from(request, path) as resume:
            trial = resolve(resume, Folder(path), retry_failed)
            checklist = trial.checklist(stage_names("benchmark"), retry_failed)
            require_current(trial, checklist)
            spec, models = trial.metadata.spec, list(filter(None, trial.protocol.roles.values()))
            require_prices((model.model for model in models), spec.prices, spec.max_cost)
            require_prompts_fit(trial)
            for model in models if spec.batch else ():
                require_batches(model, ask_server=False)
            return _Planner(trial, request.sources, checklist).plan()


def plan_attempt(attempt: Attempt) -> Plan:
    """What an attempt that has just begun is going to take."""
    trial = Resolved(attempt.folder, attempt.metadata, attempt.folder.questions(), attempt.loader)
    return _Planner(trial, (), attempt.checklist).plan()


class _Planner:
    def __init__(self, trial: Resolved, sources: Sequence[Path], checklist: Checklist) -> None:
        self._trial, self._folders = trial, [trial.folder, *map(Folder, sources)]
        self._checklist, self._protocol = checklist, trial.protocol
        self._spec, self._prices = trial.metadata.spec_as_run, prices_of(trial.metadata)
        self._questions = {row.question_id: row for row in trial.questions}
        # A store is filled as far as its last question needs.
        by_size = sorted(trial.questions, key=lambda row: row.history_tokens or 0)
        self._sizes = {row.conversation_id: row.history_tokens or 0 for row in by_size}
        # By stage, tier and model: the calls that are in a batch, and so are paid for.
        self._submitted: dict[tuple[str, Unit, str], set[Call]] = defaultdict(set)
        for batch in BatchRecord.outstanding(trial.folder):
            for each in batch.requests:
                self._submitted[each.row.stage, each.unit, each.model.model].add(call_of(each.row))
        self._searched_again: dict[Unit, set[str]] = defaultdict(set)
        # By stage and model: the prompts of each task, and whether they go into a batch.
        self._tasks: dict[tuple[str, str], list[tuple[PromptSizes, bool]]] = defaultdict(list)
        self._prompt_sizes = cache(self._sizes_of_prompts)

    def plan(self) -> Plan:
        trial, spec, roles = self._trial, self._spec, self._protocol.roles
        systems = [self._ingest(system) for system in spec.systems if not system.given]
        tiers = list(self._checklist.all_tiers())
        for tier in tiers if any(roles.values()) else ():
            self._count_calls(tier)
        models = [self._model(role, model) for role, model in roles.items() if model]
        # Providers work side by side, and one provider's models share its limits.
        busy: dict[str, float] = defaultdict(float)
        for each in models:
            busy[each.model.partition(":")[0]] += each.seconds
        return Plan(
            conversations=len(self._sizes),
            questions=len(trial.questions),
            rows=sum(len(trial.groups[tier.group]) for tier in tiers),
            systems=systems,
            models=models,
            calls=sum(each.calls for each in models),
            dollars=total([each.dollars for each in systems] + [each.dollars for each in models]),
            seconds=max(busy.values(), default=0),
            batch=spec.batch,
            max_cost=spec.max_cost,
            first_look=settling.looks[0] if (settling := trial.metadata.settling) else None,
        )

    def _ingest(self, system: SystemSpec) -> IngestPlan:
        conversations, searches = [], 0
        filler = self._checklist.fillers.get(system.label, system.label)
        for unit in (unit for unit in self._checklist.units() if unit.system == filler):
            lacking = self._checklist.searches_left(unit)
            conversations += conversations_of(lacking) if filler == system.label else []
            for tier, rows in by_system(lacking).get(system.label, {}).items():
                self._searched_again[tier] = {row.question_id for row in rows}
                searches += len(rows)
        tokens = sum(self._sizes[id] for id in conversations)
        return IngestPlan(
            system=system.label,
            stores=len(conversations),
            tokens=tokens,
            searches=searches,
            dollars=self._ingest_dollars(system, tokens) if conversations else 0,
        )

    def _ingest_dollars(self, system: SystemSpec, tokens: int) -> float | None:
        adapter = load_adapter(system, self._trial.loader)
        require_usable(adapter, self._spec)
        models = adapter.system.inner_models(adapter.options)
        require_prices(models, self._prices, self._spec.max_cost)
        asks_model = models or system.own_reader or system.is_written_by_model
        if adapter.system.files_only and not asks_model:
            return 0
        own = (call for call in self._earlier("ingest") if call.system == system.label)
        calls = [call for call in own if call.conversation_id in self._sizes]
        paid = total(cost_of_call(call, self._prices) for call in calls)
        measured = sum({call.store: self._sizes[call.conversation_id] for call in calls}.values())
        return paid * tokens / measured if measured and paid is not None else None

    def _count_calls(self, tier: Unit) -> None:
        """Assumes that no system fails from here on."""
        checklist, protocol, again = self._checklist, self._protocol, self._searched_again[tier]
        system, reads = self._spec.system(tier.system), checklist.includes("answer", tier)
        stages: tuple[StageName, ...] = ("answer", "judge") if reads else ("judge",)
        if not again and all(checklist.status(stage, tier) == "done" for stage in stages):
            return
        searched = checklist.rows("retrieve", tier, RetrieveRow)
        contexts = {row.question_id: row for row in searched if row.question_id not in again}
        answers = {
            row.question_id: row
            for row in checklist.rows("answer", tier, AnswerRow)
            if row.question_id not in again and not (reads and checklist.is_asked_again(row))
        }
        verdicts = checklist.rows("judge", tier, JudgeRow)
        judged = {row.question_id for row in verdicts if row.score is not None} & answers.keys()
        failed = {id for id, row in (contexts | answers).items() if row.error_type}
        ids = {row.question_id for row in self._trial.groups[tier.group]}
        ids -= failed | checklist.not_asked(tier)
        if protocol.reader and reads and not system.own_reader:
            self._count_reading(tier, protocol.reader, ids - answers.keys(), contexts)
        for model in (protocol.judge, *protocol.panel) if protocol.judge else ():
            replied = self._replied("judge", tier, model)
            sizes = Counter(
                size + REPLY_TOKENS["answer"]
                for id in (() if system.given == "scores" else ids - judged)
                for part, size in self._prompt_sizes("judge", id).items()
                if (id, part) not in replied
            )
            self._add("judge", PromptSizes(model.model, sizes), self._spec.batch)

    def _count_reading(
        self, tier: Unit, model: ModelSpec, ids: set[str], contexts: Mapping[str, RetrieveRow]
    ) -> None:
        system, replied = self._spec.system(tier.system), self._replied("answer", tier, model)
        calls, sizes = min(self._spec.tool_calls_of(system), TOOL_CALLS), Counter[int]()
        for id in ids:
            prompt = self._prompt_sizes("answer", id)[""]
            context = self._context(tier, id, contexts)
            if (id, "") in replied or (calls and id in contexts):
                continue
            if calls:
                # Each step is sent all the results so far. A question without an answer needs one.
                done = next(n for n in count() if (id, f"step {n + 1}") not in replied)
                steps = range(min(done, calls), calls + 1)
                sizes.update(prompt + TOOL_TOKENS + context * step // calls for step in steps)
            else:
                sizes[prompt + context] += 1
        common = self._common(tier, contexts) if sizes.total() > 1 and not calls else 0
        self._add("answer", PromptSizes(model.model, sizes, common), self._spec.batch and not calls)

    def _add(self, stage: StageName, task: PromptSizes, batch: bool) -> None:
        if task.counts:
            is_batched = batch and task.is_cheaper_in_a_batch(self._prices)
            self._tasks[stage, task.model].append((task, is_batched))

    def _context(self, tier: Unit, id: str, contexts: Mapping[str, RetrieveRow]) -> int:
        if id in contexts:
            return contexts[id].context_tokens
        return context_tokens(self._spec.system(tier.system), tier.budget, self._questions[id])

    def _common(self, tier: Unit, contexts: Mapping[str, RetrieveRow]) -> int:
        """The tokens of a context with which all the reader's prompts begin, or 0."""
        rows, traits = self._trial.groups[tier.group], self._spec.system(tier.system).traits
        if traits.delivers == "everything" or traits.ignores_query:
            distinct = len({(r.conversation_id, traits.ignores_query and r.after) for r in rows})
        else:
            distinct = len({row.context for row in contexts.values()}) + len(rows) - len(contexts)
        # A prompt may put the question before the context.
        prompts = (self._protocol.prompt_for(row, CONTEXT_MARK).user for row in rows)
        if distinct > 1 or len({prompt.partition(CONTEXT_MARK)[0] for prompt in prompts}) > 1:
            return 0
        return min(self._context(tier, row.question_id, contexts) for row in rows)

    def _model(self, role: str, model: ModelSpec) -> ModelPlan:
        stage: StageName = "answer" if role == "reader" else "judge"
        earlier, tasks = self._earlier(stage), self._tasks[stage, model.model]
        sizes = [size for task, _ in tasks for size in task.counts.elements()]
        reply = mean(c.output_tokens or 0 for c in earlier) if earlier else REPLY_TOKENS[stage]
        seconds = mean(call.seconds for call in earlier) if earlier else CALL_SECONDS
        price, limits = price_of(model.model, self._prices), self._spec.limits_of(model.provider)
        cap = model.max_tokens or TOKEN_CAP
        limited = sum(limited_tokens(model.provider, size, round(reply), cap) for size in sizes)
        dollars = price and sum(task.cost(price, reply, batch) for task, batch in tasks)
        return ModelPlan(
            role=role,
            model=model.model,
            calls=len(sizes),
            input_tokens=sum(sizes),
            output_tokens=round(len(sizes) * reply),
            dollars=dollars if sizes else 0,
            seconds=max(
                ceil(len(sizes) / (limits.concurrency or 1)) * seconds,
                60 * len(sizes) / (limits.requests_per_minute or inf),
                60 * limited / (limits.tokens_per_minute or inf),
            ),
        )

    def _sizes_of_prompts(self, stage: StageName, id: str) -> dict[str, int]:
        """By part, the tokens of a question's prompts without the context or the answer."""
        if stage == "answer":
            prompts = {"": self._protocol.prompt_for(self._questions[id], "")}
        else:
            grader = self._protocol.grader(question := self._questions[id].as_question())
            prompts = dict(grader.requests(question, grader.likely_answer(question)))
        return {part: count_tokens((p.system or "") + p.user) for part, p in prompts.items()}

    def _earlier(self, stage: StageName) -> list[CallRow]:
        """The trial's calls and its sources', to measure by."""
        own, *sources = (list(journalled(folder.journals(stage))) for folder in self._folders)
        return [*(c for c in own if not (sources and c.carried)), *(c for s in sources for c in s)]

    def _replied(self, stage: StageName, tier: Unit, model: ModelSpec) -> set[Call]:
        """The calls that are paid for: those with a reply, and those in a batch."""
        rows = Journal(self._trial.folder.journal(stage, tier)).read()
        # The step that calls no tool gives the answer.
        replied = {
            (call_of(row)[0], "") if stage == "answer" and not row.message else call_of(row)
            for row in rows
            if row.model == model.model and not row.error
        }
        return replied | self._submitted[stage, tier, model.model]
