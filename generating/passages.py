"""A conversation cut into passages that fit a prompt, and finding a quote in them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..adapters.memory.kit.splitting import batches
from ..core.computing import grouped
from ..core.context import count_tokens, one_line, render
from ..core.records import Conversation, Memory
from ..core.words import terms, words

# A writer's prompt has room for this many passages of full length.
PASSAGES_PER_WINDOW = 4
# A quote that is not a whole message needs this many words to show anything.
SHORTEST_QUOTE = 3
_SENTENCE_END = re.compile(r"(?<=[.!?]) |(?<=[。！？])")


@dataclass(frozen=True, order=True)
class Line:
    """A turn, or a piece of a long one. `shown` has its date and speaker, as a reader sees them."""

    position: int
    session: int
    turn_id: str
    text: str
    shown: str

    @cached_property
    def tokens(self) -> int:
        return count_tokens(self.shown) + 1


@dataclass(frozen=True)
class Passage:
    lines: tuple[Line, ...]

    @cached_property
    def text(self) -> str:
        return "\n".join(line.shown for line in self.lines)

    @cached_property
    def tokens(self) -> int:
        return sum(line.tokens for line in self.lines)

    @property
    def terms(self) -> list[str]:
        return [term for line in self.lines for term in terms(line.text)]


def find_quote(quote: str, lines: Iterable[Line]) -> list[Line]:
    """The lines that hold the quote. It may begin with the line's date or speaker."""
    wanted = words(quote)
    found = []
    for line in lines if wanted.strip() else ():
        text, shown = words(line.text), words(line.shown)
        if (start := shown.rfind(wanted)) >= 0:
            own = shown[max(start, len(shown) - len(text)) : start + len(wanted)]
            if own.strip() and (own == text or len(own.split()) >= SHORTEST_QUOTE):
                found.append(line)
    return found


class Passages:
    """`short` ones stay within a session, and `windows` each fill a prompt. Both cover it all."""

    def __init__(self, conversation: Conversation, window: int) -> None:
        self._window, size = window, window // PASSAGES_PER_WINDOW
        self.lines = list(_lines(conversation, size))
        sessions = grouped(self.lines, lambda line: line.session).values()
        self.short = [passage for lines in sessions for passage in _packed(lines, size)]
        self.windows = _packed(self.lines, window)

    def with_related(self, focus: Passage) -> list[Passage]:
        """The passage and those of other sessions that are most like it, in their order."""
        known = [term for term in sorted(set(focus.terms)) if term in self._index.vocab_dict]
        scores = self._index.get_scores(known) if known else [0] * len(self.short)
        is_apart = [each.lines[0].session != focus.lines[0].session for each in self.short]
        ranked = sorted(range(len(scores)), key=lambda at: (is_apart[at], scores[at]), reverse=True)
        return self.fitting([focus, *(self.short[at] for at in ranked)])

    def around(self, lines: Sequence[Line]) -> list[Passage]:
        """The passages that hold these lines."""
        return self.fitting(each for line in lines for each in self.short if line in each.lines)

    def fitting(self, passages: Iterable[Passage]) -> list[Passage]:
        """The first passages that fit one prompt, in the history's order."""
        chosen: dict[int, Passage] = {}
        room = self._window
        for passage in passages:
            if passage.lines[0].position not in chosen:
                if (room := room - passage.tokens) < 0 and chosen:
                    break
                chosen[passage.lines[0].position] = passage
        return [chosen[position] for position in sorted(chosen)]

    @cached_property
    def _index(self) -> Any:
        import bm25s

        index = bm25s.BM25()
        # bm25s refuses a corpus without a single term.
        index.index([each.terms or [" "] for each in self.short], show_progress=False)
        return index


def _lines(conversation: Conversation, size: int) -> Iterator[Line]:
    position = 0
    for number, session in enumerate(conversation.sessions):
        for turn in session.turns:
            for piece in _pieces(one_line(turn.text), size):
                shown = render(Memory(piece, (), session.date, turn.speaker))
                yield Line(position := position + 1, number, turn.id, piece, shown)


def _pieces(text: str, size: int) -> Iterator[str]:
    """A long text in pieces of up to `size` tokens, cut after a sentence where there is one."""
    tokens = count_tokens(text)
    length, start = len(text) * size // max(tokens, 1), 0
    while len(text) - start > length:
        ends = _SENTENCE_END.finditer(text, start + length // 2, start + length)
        end = max((found.end() for found in ends), default=start + length)
        yield text[start:end].strip()
        start = end
    yield text[start:]


def _packed(lines: Iterable[Line], size: int) -> list[Passage]:
    return [Passage(tuple(run)) for run in batches(lines, size=size, measure=lambda x: x.tokens)]
