"""The model calls about one conversation. A prompt is paid for once, whenever it is asked."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..adapters.models.pool import ModelPool
from ..core.digest import digest
from ..core.errors import CallFailed, InputError, Overflow, Stopped, TimedOut
from ..core.records import Prompt
from ..core.retry import GivenUp
from ..core.rows import CallRow
from ..core.spec import ModelSpec
from ..trial.attempt.asking import Asker
from ..trial.attempt.guard import Guard
from ..trial.folder.journal import Journal


@dataclass(frozen=True)
class Said:
    """A reply, or in `problem` the reason why there is none to use."""

    text: str = ""
    problem: str | None = None


class WholePrompts(Journal):
    """Passes over replies to prompts that a server cut, so that a larger window gets new ones."""

    def read(self) -> list[CallRow]:
        return [row for row in super().read() if not row.prompt_cut]


class Calls:
    def __init__(self, pool: ModelPool, guard: Guard, journal: Journal, conversation: str) -> None:
        def new_call_row(id: str) -> CallRow:
            return CallRow(
                stage="answer",
                system="generate",
                run=1,
                conversation_id=conversation,
                question_id=id,
                model="",
            )

        self._asker = Asker(pool, guard, journal, new_call_row, lambda call, reply: None)

    def ask(self, model: ModelSpec, step: str, prompts: Sequence[Prompt]) -> list[Said]:
        """An outage stops the work, and costs no question. A prompt that is refused costs one."""
        calls = [(digest(each.user), step) for each in prompts]
        if not calls:
            return []
        replies = self._asker.ask(model, dict(zip(calls, prompts, strict=True)), False)
        return [_said(replies[call], model) for call in calls]


def _said(reply: CallRow | CallFailed, model: ModelSpec) -> Said:
    if isinstance(reply, Overflow) or (isinstance(reply, CallRow) and reply.prompt_cut):
        raise InputError(
            f"A prompt does not fit the window of {model.model}. "
            "Lower --window, or serve the model with a larger window."
        )
    if isinstance(reply, CallFailed):
        if reply.retry or isinstance(reply, TimedOut | GivenUp):
            raise Stopped(str(reply).rstrip(".") + ".")
        return Said(problem=str(reply))
    if reply.reply_cut:
        return Said(problem="the reply reached the token cap. Raise --max-tokens.")
    return Said(reply.reply or "", reply.error)
