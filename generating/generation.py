"""One go at generating a dataset: the checks before any call, each conversation, and the end."""

import json
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..adapters.models.look_up import check_before_trial, check_setup
from ..core.errors import InputError
from ..core.records import Conversation, Question
from ..core.remedy import Message, Option
from ..core.spec import Spec
from ..core.text import at_home
from ..data.datasets.own_format import generated_note
from ..data.io.files import sha256_of
from ..data.logs.user_sample import Logs, open_logs
from ..scoring.prices import require_prices, total
from ..trial.attempt.models import Models
from ..trial.folder.journal import abandoned
from ..trial.folder.shards import write_atomically
from ..trial.setup.request import read_request
from .drafting import Drafting, GenerateRequest
from .drafts import CATEGORIES, REASONS, Draft
from .masking import Masking
from .saving import save
from .summary import DraftTally, GenerationPlan, GenerationSummary, make_plan

MASKING_KEY = "masking.key"
# The options that are keys of a trial's spec.
_OF_SPEC = ("concurrency", "max_cost")


def read_options(options: Mapping[str, object]) -> tuple[GenerateRequest, Spec]:
    """The request, and the spec that gives its prices, patience, limits and cost cap."""
    given = {name: value for name, value in options.items() if value not in (None, "")}
    source = given.pop("spec", None)
    of_spec = {name: given.pop(name) for name in _OF_SPEC if name in given}
    request = GenerateRequest.parse(given, "")
    return request, read_request(str(source) if source else None, of_spec).spec


def plan_only(request: GenerateRequest, spec: Spec) -> GenerationPlan:
    """Needs no key, sends nothing and writes nothing."""
    with open_logs(request.logs, request) as logs:
        return make_plan(logs, request, spec, _masking(request))


@contextmanager
def begin_generation(request: GenerateRequest, spec: Spec) -> Iterator["Generation"]:
    """Whatever is wrong with the input is raised here, before any call and any new file."""
    _check_output(request)
    for model in request.models:
        check_setup(model)
    require_prices((model.model for model in request.models), spec.prices, spec.max_cost)
    with open_logs(request.logs, request) as logs:
        plan = make_plan(logs, request, spec, masking := _masking(request))
        for model in request.models:
            check_before_trial(model)
        spec = spec.model_copy(update={"max_cost": plan.max_cost})
        with Models.outside_a_trial(spec, request.folder) as models:
            write_atomically(request.folder / MASKING_KEY, masking.key)
            yield Generation(request, spec, logs, masking, plan, models)


@dataclass
class Generation:
    """`write` may run for several conversations at once. `finish` follows them all."""

    request: GenerateRequest
    spec: Spec
    logs: Logs
    masking: Masking
    plan: GenerationPlan
    models: Models
    summary: GenerationSummary | None = None
    how_to_resume = "What was paid for is kept: the same command resumes."
    # By user: the conversation's id as it is saved, its drafts, and the questions that passed.
    _written: dict[str, tuple[str, list[Draft], tuple[Question, ...]]] = field(default_factory=dict)

    def write(self, number: int) -> str:
        """Write the questions of the sample's conversation `number`, and say how it went."""
        self.models.guard.check_running()
        user = self.logs.users[number]
        conversation = self.masking(self.logs.conversation(user))
        drafting = Drafting(conversation, self.request, self.models)
        questions = drafting.run(user)
        self._written[user] = conversation.id, drafting.drafts, questions
        return f"Kept {len(questions)} of {len(drafting.drafts)} drafts."

    def finish(self) -> GenerationSummary:
        """Save the dataset, unless it has no question, and the rejected drafts."""
        request, folder, costs = self.request, self.request.folder, self.request.paid(self.spec)
        note = generated_note(request.writer.model, request.model_of_checks.model, self.logs.notes)
        drafts = [(id, each) for _, (id, own, _) in sorted(self._written.items()) for each in own]
        rejected = [_as_line(id, draft) for id, draft in drafts if draft.reason]
        write_atomically(folder / "rejected.jsonl", "".join(rejected).encode())
        drafted = Counter(draft.category for _, draft in drafts)
        kept = Counter(draft.category for _, draft in drafts if not draft.reason)
        reasons = Counter(draft.reason for _, draft in drafts)
        if kept:
            _check_output(request)
            save(request.output, self._conversations(), note)
            write_atomically(_receipt(request), sha256_of(request.output).encode())
        self.summary = GenerationSummary(
            plan=self.plan,
            output=request.output if kept else None,
            folder=folder,
            note=note,
            conversations=len({id for id, draft in drafts if not draft.reason}),
            drafted=drafted.total(),
            kept=kept.total(),
            categories={c: DraftTally(drafted=drafted[c], kept=kept[c]) for c in CATEGORIES},
            rejected={reason: reasons[reason] for reason in REASONS if reasons[reason]},
            calls=len(costs),
            dollars=total(costs),
            abandoned=abandoned(folder, self.spec.prices),
        )
        write_atomically(folder / "summary.json", self.summary.model_dump_json(indent=2).encode())
        return self.summary

    def _conversations(self) -> Iterator[Conversation]:
        for user, (*_, questions) in sorted(self._written.items()):
            if questions:
                yield replace(self.masking(self.logs.conversation(user)), questions=questions)


def _masking(request: GenerateRequest) -> Masking:
    """An output keeps its key, so that a resume sends the prompts that have been paid for."""
    saved = request.folder / MASKING_KEY
    key = saved.read_bytes() if saved.exists() else secrets.token_hex(16).encode()
    return Masking(key, is_on=not request.unmasked)


def _receipt(request: GenerateRequest) -> Path:
    """Holds the SHA-256 of the output as it was written."""
    return request.folder / f"{request.output.name}.sha256"


def _check_output(request: GenerateRequest) -> None:
    """Only memtrial's own, unchanged output is replaced: never a log, or a person's corrections."""
    output, receipt = request.output, _receipt(request)
    logs = [at_home(each).resolve() for each in request.logs]
    if output.resolve().parent in logs:
        raise InputError(f"{output} would be read as one of the logs. Write it to another folder.")
    rename = Message("another name with ", Option("-o"), ".")
    if output.resolve() in logs:
        raise InputError(f"{output} is one of the logs. Choose ", rename)
    if output.exists() and not (receipt.exists() and receipt.read_text() == sha256_of(output)):
        problem = f"{output} exists, and is not as memtrial wrote it."
        raise InputError(problem, " Move it away, or choose ", rename)


def _as_line(id: str, draft: Draft) -> str:
    shown = ("category", "question", "answer", "quotes", "reason", "detail")
    return json.dumps({"conversation_id": id} | {n: getattr(draft, n) for n in shown}) + "\n"
