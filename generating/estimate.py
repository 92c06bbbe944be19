"""What generating will cost, by arithmetic on the sizes of the histories."""

from collections.abc import Iterable, Iterator, Mapping
from math import ceil

from pydantic import BaseModel

from ..core.records import Conversation
from ..core.spec import ModelSpec, Price
from ..scoring.pricing.prices import dollars, price_of
from .checks import QUESTIONS_PER_SEARCH
from .passages import Passages
from .request import Request
from .writing import ACROSS_PASSAGES, slots_of

# For each kind of call: the tokens of its prompt without the history, and of its reply.
WRITE, READ, GUESS, JUDGE, SEARCH = (400, 120), (350, 15), (90, 15), (400, 10), (200, 30)
TOKENS_PER_QUESTION = 35


class Estimate(BaseModel):
    """Of one draft for each question, with every check. `dollars` is None without a price."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = 0.0


def estimate(
    conversations: Iterable[Conversation], request: Request, prices: Mapping[str, Price]
) -> Estimate:
    total = Estimate()
    for conversation in conversations:
        for model, history, (read, written) in _calls(conversation, request):
            total.calls += 1
            total.input_tokens += history + read
            total.output_tokens += written
            if total.dollars is None or (price := price_of(model.model, prices)) is None:
                total.dollars = None
            else:
                total.dollars += dollars(price, history + read, written)
    return total


def _calls(
    conversation: Conversation, request: Request
) -> Iterator[tuple[ModelSpec, int, tuple[int, int]]]:
    """Each call's model, the tokens of history and questions in it, and its kind."""
    passages, checker = Passages(conversation, request.window), request.checker or request.writer
    whole = min(request.window, sum(window.tokens for window in passages.windows))
    for slot in slots_of(conversation, request.questions):
        across = slot.category in ACROSS_PASSAGES
        yield request.writer, whole if across else slot.focus(passages, 0).tokens, WRITE
        if slot.category != "adversarial":
            yield from ((checker, 0, kind) for kind in (READ, JUDGE, GUESS, JUDGE))
    asked = TOKENS_PER_QUESTION * min(request.questions, QUESTIONS_PER_SEARCH)
    for _ in range(ceil(request.questions / QUESTIONS_PER_SEARCH)):
        yield from ((checker, window.tokens + asked, SEARCH) for window in passages.windows)
