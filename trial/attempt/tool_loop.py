"""The tool loop: a model calls a store's tools, step by step, until it replies without a call.

The reader answers questions with it, and writes the stores that a model is to fill. Each
dialogue takes its next step as soon as it has its reply, and waits for no other.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...adapters.memory.driver import Hits
from ...adapters.memory.kit.tools import template
from ...adapters.models.replies import calls_in
from ...core.context import fit
from ...core.errors import BadCall, CallFailed
from ...core.records import Memory, Prompt, ToolCall, ToolResult, ToolStep
from ...core.rows import CallRow
from .models import Call, ModelRequest, Models

# In characters, of a call as the question browser shows it.
LONGEST_SHOWN = 500


@dataclass
class Dialogue:
    """One question, or one chat session to be written. `prompt` grows with each step.

    `run_tool` is given a tool's name and arguments, and the tokens that are left of the `budget`.
    What it raises as `CallFailed` is the `system_failure`. Errors are among the `memories`, so that
    they count against the budget too.
    """

    prompt: Prompt
    run_tool: Callable[[str, dict[str, Any], int | None], Hits | BadCall]
    most_calls: int
    budget: int | None = None
    memories: list[Memory] = field(default_factory=list)
    # Each call in words, and how many lines of the context it gave.
    log: list[tuple[str, int]] = field(default_factory=list)
    bad_calls: int = 0
    tool_seconds: float = 0
    model_seconds: float = 0
    # The model's last reply, or its failure.
    reply: CallRow | CallFailed | None = None
    system_failure: CallFailed | None = None

    def __post_init__(self) -> None:
        self._context = fit([], self.budget)

    def take(self, reply: CallRow | CallFailed) -> bool:
        """Make the calls that a reply asks for. False if the dialogue has ended."""
        self.reply = reply
        if isinstance(reply, CallFailed) or reply.error:
            return False
        self.model_seconds += reply.seconds
        if not reply.message:
            return False
        try:
            *results, last = map(self._result, calls_in(reply.message))
        except CallFailed as failure:
            self.system_failure = failure
            return False
        last = last._replace(text=f"{last.text}\n\n{self.what_is_left()}")
        steps = (*self.prompt.steps, ToolStep(reply.message, (*results, last)))
        self.prompt = replace(self.prompt, steps=steps, must_answer=self._is_spent)
        return True

    def what_is_left(self) -> str:
        words, calls = template("steps"), self.most_calls - len(self.log)
        return str(words.spent() if self._is_spent else words.left(calls, self._tokens_left))

    @property
    def _tokens_left(self) -> int | None:
        return self.budget and self.budget - self._context.tokens

    @property
    def _is_spent(self) -> bool:
        was_cut = len(self._context.whole) < len(self.memories)
        return was_cut or self._tokens_left == 0 or len(self.log) >= self.most_calls

    def _result(self, call: ToolCall) -> ToolResult:
        """The lines that a call adds to the context, which is all the results cut to the budget."""
        if self._is_spent:
            return ToolResult(call.id, template("steps").not_run(), True)
        found = self._run(call)
        if isinstance(found, BadCall):
            self.memories.append(Memory(f"Error: {found}"))
            self.bad_calls += 1
        else:
            self.memories += found.memories
            self.tool_seconds += found.seconds
        before, self._context = self._context, fit(self.memories, self.budget)
        lines = self._context.text.splitlines()[before.delivered :]
        shown = f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"
        self.log.append((shown[:LONGEST_SHOWN], len(lines)))
        text = "\n".join(lines) or template("steps").no_result()
        return ToolResult(call.id, text, isinstance(found, BadCall))

    def _run(self, call: ToolCall) -> Hits | BadCall:
        if call.name not in (names := [tool.name for tool in self.prompt.tools]):
            return BadCall(f"there is no such tool. Use {', '.join(names)}")
        if call.arguments is None:
            return BadCall("the arguments are not a JSON object")
        return self.run_tool(call.name, call.arguments, self._tokens_left)


def hold_dialogues(
    models: Models, request: ModelRequest, dialogues: Mapping[Call, Dialogue]
) -> None:
    """Take each to its end. `request` lacks only the prompts. A step's number ends its `part`."""
    whose: dict[Call, Call] = {}

    def next_step(id: str, part: str) -> dict[Call, Prompt]:
        prompt = dialogues[id, part].prompt
        whose[call := (id, f"{part}step {len(prompt.steps) + 1}")] = id, part
        return {call: prompt}

    def follow_up(call: Call, reply: CallRow | CallFailed) -> dict[Call, Prompt]:
        return next_step(*whose[call]) if dialogues[whose[call]].take(reply) else {}

    first = {call: prompt for key in dialogues for call, prompt in next_step(*key).items()}
    models.ask(replace(request, prompts=first, follow_up=follow_up))
