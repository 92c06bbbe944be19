"""How large a trial's contexts will be, before any has been retrieved."""

from ...adapters.memory.systems.baselines import SHIPPED_LIMIT
from ...adapters.models.pacing.limiter import require_room
from ...core.language.context import count_tokens
from ...core.rows import QuestionRow
from ...core.spec import SystemSpec
from .resolve import Resolved

TURN_TOKENS = 45


def context_tokens(
    system: SystemSpec, budget: int | None, question: QuestionRow, history: int
) -> int:
    """Assumes that a system fills its budget, as far as the `history`'s tokens allow."""
    evidence = count_tokens("\n".join(question.evidence))
    fixed = {"nothing": 0, "answers": 0, "everything": history, "evidence": evidence}
    memories = system.top_k or (None if budget else SHIPPED_LIMIT)
    most = memories * TURN_TOKENS if memories else history
    return fixed.get(system.traits.delivers, min(budget or history, history, most))


def require_prompts_fit(trial: Resolved) -> None:
    """Refuse a stated token limit that the reader's largest prompt would exceed by itself."""
    spec, reader = trial.metadata.spec, trial.protocol.reader
    if not reader or spec.batch or not spec.limits_of(reader.provider).tokens_per_minute:
        return
    row = max(trial.questions, key=lambda row: row.history_tokens or 0)
    contexts = (
        context_tokens(system, budget, row, row.history_tokens or 0)
        for system in spec.systems
        for budget in spec.budgets_of(system)
        if not system.given
    )
    prompt = trial.protocol.reader_prompt(
        row.as_question(), "", speakers=row.speakers, last_date=row.last_date
    )
    tokens = count_tokens((prompt.system or "") + prompt.user) + max(contexts, default=0)
    require_room(reader.provider, spec.limits_of(reader.provider), tokens)
