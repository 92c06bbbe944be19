"""Auditing a judge: how often it accepts wrong answers, rejects right ones and changes its mind."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import sqrt
from pathlib import Path
from statistics import NormalDist, fmean

import numpy as np
from pydantic import BaseModel

from ...adapters.models.client import settings_sent
from ...adapters.models.look_up import check_setup
from ...core.digest import digest
from ...core.errors import CallFailed, InputError, Stopped
from ...core.metadata import ProtocolInfo
from ...core.records import Prompt
from ...core.rows import CallRow
from ...core.spec import Spec
from ...data.audit_cases import BENCHMARK, KINDS, Case, load_cases
from ...scoring.estimates import ALPHA, estimate
from ...scoring.graders import UNREADABLE, WHOLE
from ...scoring.prices import require_prices
from ...scoring.protocols.protocol import Protocol, load_protocol
from ..attempt.models import Call, Caller, ModelRequest, Models
from ..folder.folder import Folder
from ..folder.journal import Journal
from ..folder.shards import write_atomically
from ..setup.provenance import protocol_info


class Rate(BaseModel):
    """The judge's mistakes on one kind of answer: accepts if it is wrong, rejects if it is right.

    `n` counts the answers that have a verdict, and `failed` the verdicts that are missing.
    """

    answers: str
    n: int
    failed: int
    rate: float | None
    ci_low: float | None
    ci_high: float | None
    interval: str | None
    self_agreement: float | None


class Audit(BaseModel):
    judge: dict[str, str | float | int]
    protocol: ProtocolInfo
    data: str
    note: str
    repeat: int
    rates: list[Rate]
    self_agreement: float | None
    failed: int
    first_failure: str | None
    folder: Path


@dataclass
class _Judged:
    """A case, with a verdict and a reply for each pass. A failed one's reply says why it failed."""

    case: Case
    prompt: Prompt
    verdicts: list[bool | None] = field(default_factory=list)
    replies: list[str] = field(default_factory=list)

    @property
    def known(self) -> list[bool]:
        return [verdict for verdict in self.verdicts if verdict is not None]


def audit(
    spec: Spec,
    path: Path,
    *,
    data: str | None = None,
    limit: int | None = None,
    repeat: int = 3,
    say: Callable[[str], None] = lambda message: None,
) -> Audit:
    """Audit the spec's judge under its protocol. Replies already in `path` are not paid again."""
    protocol = load_protocol(spec, BENCHMARK)
    if (model := protocol.judge) is None:
        raise InputError("an audit needs a judge. Name one with --judge.")
    if Folder(path).is_trial():
        raise InputError(f"{path} holds a trial. Give the audit a folder of its own.")
    check_setup(model)
    require_prices([model.model], spec.prices, spec.max_cost)
    source = load_cases(data)
    judged = _select(source.cases, protocol, limit)
    if not judged:
        raise InputError(f"the protocol {protocol.name} judges none of the audit's questions.")

    say(f"{len(judged)} answers of the {source.name} set; up to {len(judged) * repeat} calls.")
    with Models.outside_a_trial(spec, path) as models:
        for run in range(1, repeat + 1):
            say(f"Pass {run} of {repeat}, saved in {path}")
            _judge_once(models, protocol, path, judged, run)
        everything = list(judged.values())
        passes = (p for one in everything for p in zip(one.verdicts, one.replies, strict=True))
        failures = [reply for verdict, reply in passes if verdict is None]
        result = Audit(
            judge=settings_sent(model),
            protocol=protocol_info(protocol),
            data=source.name,
            note=source.note,
            repeat=repeat,
            rates=[_rate(kind, everything) for kind in KINDS],
            self_agreement=_self_agreement(everything),
            failed=len(failures),
            first_failure=failures[0] if failures else None,
            folder=path,
        )
        write_atomically(path / "verdicts.jsonl", "".join(map(_as_line, everything)).encode())
        write_atomically(path / "audit.json", result.model_dump_json(indent=2).encode())
    return result


def _select(cases: Sequence[Case], protocol: Protocol, limit: int | None) -> dict[str, _Judged]:
    """A larger limit keeps the questions of a smaller one, so raising it pays only for the rest."""
    prompts = [(case, protocol.judge_prompt(case.question, case.answer)) for case in cases]
    questions = {case.question.id for case, prompt in prompts if prompt}
    chosen = set(sorted(questions, key=digest)[:limit])
    return {
        f"{case.kind}/{case.question.id}": _Judged(case, prompt)
        for case, prompt in prompts
        if prompt and case.question.id in chosen
    }


def _judge_once(
    models: Models, protocol: Protocol, path: Path, judged: Mapping[str, _Judged], run: int
) -> None:
    """Add one pass's verdict and reply to every case."""

    def reject_reason(call: Call, reply: str) -> str | None:
        verdict = protocol.read_verdict(judged[call[0]].case.question, reply)
        return UNREADABLE if verdict is None else None

    model = protocol.judge
    assert model
    prompts = {(id, WHOLE): one.prompt for id, one in judged.items()}
    conversations = {id: one.case.conversation or "" for id, one in judged.items()}
    row = CallRow(stage="judge", system="audit", run=run, conversation_id="", model=model.model)
    caller = Caller(Journal(path / "calls" / f"run{run}.jsonl"), row, conversations)
    request = ModelRequest(caller, model, prompts, reject_reason, protocol.cuts_verdicts(model))
    try:
        replies = models.ask(request)
    except Stopped as stop:
        raise Stopped(stop, f" Add -o {path} to keep what was paid for.") from None
    for (id, _), reply in replies.items():
        one = judged[id]
        text = str(reply) if isinstance(reply, CallFailed) else reply.error or reply.reply or ""
        failed = isinstance(reply, CallFailed) or reply.error
        one.verdicts.append(None if failed else protocol.read_verdict(one.case.question, text))
        one.replies.append(text)


def _rate(kind: str, everything: Sequence[_Judged]) -> Rate:
    """Each answer's mistakes are averaged over its passes, and then over the answers."""
    of_kind = [one for one in everything if one.case.kind == kind]
    scored = [one for one in of_kind if one.known]
    mistakes = [fmean(verdict != (kind == "right") for verdict in one.known) for one in scored]
    _, clusters = np.unique([one.case.conversation or "" for one in scored], return_inverse=True)
    found = estimate(np.array(mistakes, dtype=float), clusters)
    low = high = method = None
    # Where every answer has the same rate, such as 0, the usual interval has no width.
    if found and (found.standard_error or 0) > 1e-9:
        (low, high), method = found.interval(), "clustered"
    elif found:
        (low, high), method = _wilson(found.mean, found.n), "wilson"
    return Rate(
        answers=kind,
        n=len(scored),
        failed=sum(one.verdicts.count(None) for one in of_kind),
        rate=found.mean if found else None,
        ci_low=low,
        ci_high=high,
        interval=method,
        self_agreement=_self_agreement(of_kind),
    )


def _wilson(share: float, n: int) -> tuple[float, float]:
    """Wilson's score interval for independent answers."""
    z = NormalDist().inv_cdf(1 - ALPHA / 2)
    centre, margin = share + z * z / (2 * n), z * sqrt((share * (1 - share) + z * z / (4 * n)) / n)
    low, high = ((centre + side) / (1 + z * z / n) for side in (-margin, margin))
    return max(0.0, round(low, 12)), min(1.0, round(high, 12))


def _self_agreement(judged: Sequence[_Judged]) -> float | None:
    """The chance that two passes give one answer the same verdict."""
    counts = [(sum(one.known), len(one.known)) for one in judged if len(one.known) > 1]
    shares = [1 - 2 * accepts * (n - accepts) / (n * (n - 1)) for accepts, n in counts]
    return fmean(shares) if shares else None


def _as_line(one: _Judged) -> str:
    row = {
        "answers": one.case.kind,
        "question_id": one.case.question.id,
        "question": one.case.question.text,
        "reference": one.case.question.reference,
        "prediction": one.case.answer,
        "verdicts": one.verdicts,
        "replies": one.replies,
    }
    return json.dumps(row) + "\n"
