"""Whether a question's evidence turns are among a system's memories."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from operator import attrgetter

from ..core.computing import Memo, grouped
from ..core.context import Context, one_line, render
from ..core.records import ChatSession, Conversation, Memory, Question, Turn
from ..core.words import terms

# A memory overlaps a turn when they share this much of the shorter one's terms, and at least
# FEWEST_SHARED of them, or all of the turn's. docs/method/results.md has the measured agreement.
OVERLAP = 0.5
FEWEST_SHARED = 3
# When more than this share of the rewritten memories overlap no turn at all, it means nothing that
# they do not overlap the evidence.
MOST_UNTRACED = 1 / 3
# Turns are indexed by this many first characters. A shorter turn, such as "Yes", could be part
# of any sentence, so it counts only where a turn can begin.
ANCHOR = 16
CACHED = 16_384

_WORD_START = re.compile(r"(?<![A-Za-z0-9])\S")
_INSIDE_WORD = re.compile(r"(?<=[A-Za-z0-9])[A-Za-z0-9]")
_PREFIX_ENDS = tuple(':])>|"：')


@dataclass(slots=True, eq=False)
class _Trace:
    """Where one memory came from. All sets but `sessions` hold turn ids."""

    text: str
    quoted: frozenset[str]
    cited: frozenset[str]
    # Named by source ids that are too coarse to prove a turn; None if it has no source ids.
    possible: frozenset[str] | None
    sessions: frozenset[str]


class Evidence:
    """The evidence figures of `RetrieveRow`, for one conversation."""

    def __init__(self, conversation: Conversation) -> None:
        self._turns: dict[str, tuple[Turn, ChatSession]] = {}
        self._turns_of: dict[str, frozenset[str]] = {}
        self._by_text: dict[str, set[str]] = defaultdict(set)
        for session in conversation.sessions:
            ids = frozenset(turn.id for turn in session.turns)
            self._turns_of[session.id] = ids | self._turns_of.get(session.id, frozenset())
            for turn in session.turns:
                self._turns[turn.id] = turn, session
                if text := one_line(turn.text):
                    self._by_text[text].add(turn.id)
        texts = sorted(self._by_text, key=len, reverse=True)
        self._by_start = grouped(texts, lambda text: text[: ANCHOR if len(text) >= ANCHOR else 1])
        speakers = {turn.speaker for turn, _ in self._turns.values()}
        self._names = frozenset(terms(" ".join(speakers)))
        # The same memories come back for one question after another.
        self._terms = lru_cache(CACHED)(self._content_words)
        self._trace = lru_cache(CACHED)(self._follow)
        self._is_untraced = lru_cache(CACHED)(self._overlaps_no_turn)
        self._traced = Memo(self._trace)
        # Every question is looked up in the same listing.
        self._listed: tuple[object, list[_Trace], set[str]] = None, [], set()

    def figures(
        self, question: Question, returned: Sequence[Memory], context: Context
    ) -> dict[str, object]:
        """`context` is what `fit` made of `returned`."""
        found = self._traced.map(returned)
        delivered = self._traced.map(context.whole)
        if context.delivered > len(context.whole):
            delivered.append(self._trace_cut(returned[len(context.whole) :], context))
        wanted = self._wanted(question)
        sessions = {self._turns[turn][1].id for turn in wanted}
        reached = sessions & _union(delivered, "sessions")
        if unproven := [trace for trace in delivered if not trace.sessions]:
            reached |= {self._turns[t][1].id for t in wanted if self._overlaps(t, unproven)}
        quoted = wanted & _union(delivered, "quoted")
        quoted_returned = wanted & _union(found, "quoted")
        # A cut memory can overlap a turn more than the whole one does.
        covered_returned = self._covered(wanted, quoted_returned | quoted, found + delivered[-1:])
        covered = self._covered(wanted, quoted, delivered)
        # Taken whole, because what the budget leaves of a turn can look like a paraphrase.
        shown = found[: context.delivered]
        unreached = {turn for turn in wanted if self._turns[turn][1].id not in reached}
        placeless = not all(trace.sessions for trace in shown)
        sessions_unknown = placeless and self._may_hide(question, unreached, shown)
        returned_estimate = self._estimate(question, covered_returned, found)
        turns = [turn for turn in dict.fromkeys(question.evidence) if turn in wanted]
        ranks = [_rank(turn, found) if turn in quoted_returned else 0 for turn in turns]
        missed = None if returned_estimate is None else 0
        estimates = [
            self._estimated_rank(turn, found, rank, context.delivered if turn in covered else 0)
            if turn in covered_returned
            else missed
            for turn, rank in zip(turns, ranks, strict=True)
        ]
        return {
            "memories_quoted": sum(map(bool, map(attrgetter("quoted"), found))),
            "evidence_delivered": _share(quoted, wanted),
            "evidence_returned": _share(quoted_returned, wanted),
            "evidence_delivered_estimate": self._estimate(question, covered, shown),
            "evidence_returned_estimate": returned_estimate,
            "evidence_overlap": _share({t for t in wanted if self._overlaps(t, delivered)}, wanted),
            "session_recall": None if sessions_unknown else _share(reached, sessions),
            "evidence_ranks": ranks or None,
            "evidence_ranks_estimate": estimates or None,
            **self._outdated(question, delivered, shown),
        }

    def stored(self, question: Question, listing: Sequence[Memory]) -> dict[str, float | None]:
        wanted = self._wanted(question)
        if listing is not self._listed[0]:
            traces = self._traced.map(listing)
            self._listed = listing, traces, _union(traces, "quoted")
        _, held, all_quoted = self._listed
        quoted = wanted & all_quoted
        covered = self._covered(wanted, quoted, held)
        return {
            "evidence_stored": _share(quoted, wanted),
            "evidence_stored_estimate": self._estimate(question, covered, held),
        }

    def is_untraced(self, memory: Memory) -> bool:
        """Whether it neither quotes, names nor overlaps any turn, and so could stand for any."""
        trace = self._trace(memory)
        return not (trace.quoted or trace.cited) and self._is_untraced(trace)

    def _outdated(
        self, question: Question, delivered: Sequence[_Trace], shown: Sequence[_Trace]
    ) -> dict[str, float]:
        """`stale_context` and `forgotten_context`, where they apply and can be told."""
        if not (question.superseded or question.forgotten):
            return {}
        quoted, values = _union(delivered, "quoted"), question.outdated_values
        # Each as it was delivered, and whole.
        memories = list(zip(delivered, shown, strict=False))
        rewritten = [part for part, whole in memories if not whole.quoted]

        def holds(turns: Sequence[str], values: Sequence[str]) -> bool | None:
            """A rewritten memory is known by its values first: an update may keep the old ids."""
            if quoted.intersection(turns):
                return True
            if wanted := [each for each in map(self._terms, values) if each]:
                return any(self._says(each, *both) for each in wanted for both in memories)
            if _union(rewritten, "cited").intersection(turns):
                return True
            elsewhere = (t.possible is not None and t.possible.isdisjoint(turns) for t in rewritten)
            return False if all(elsewhere) else None

        figures = {}
        if question.superseded:
            old = holds(question.superseded, values)
            new = holds(question.evidence, question.references if values else ())
            if old is False or new or (old and new is False):
                figures["stale_context"] = float(old is True and not new)
        if question.forgotten and (kept := holds(question.forgotten, values)) is not None:
            figures["forgotten_context"] = float(kept)
        return figures

    def _says(self, value: frozenset[str], part: _Trace, whole: _Trace) -> bool:
        """Whether a memory has a value in its own words, even if it also quotes some turns."""
        quoted = (self._turns[turn][0].text for turn in whole.quoted)
        return value <= self._terms(part.text) and not value <= self._terms(" ".join(quoted))

    def _estimate(
        self, question: Question, covered: set[str], traces: Sequence[_Trace]
    ) -> float | None:
        wanted = self._wanted(question)
        unknown = self._may_hide(question, wanted - covered, traces)
        return None if unknown else _share(covered, wanted)

    def _estimated_rank(
        self, turn: str, found: Sequence[_Trace], quoted_at: int, delivered_by: int
    ) -> int:
        """The first memory that covers a turn. `delivered_by` is 0 unless the context covers it."""
        # Most systems quote, and this spares them the search for an earlier overlap.
        if quoted_at and (quoted_at <= delivered_by or not delivered_by):
            return quoted_at
        ranks = (
            rank
            for rank, trace in enumerate(found[: delivered_by or None], 1)
            if self._covered({turn}, {turn} & trace.quoted, [trace])
        )
        # Otherwise only what the budget left of the last memory overlaps it.
        return next(ranks, delivered_by)

    def _may_hide(self, question: Question, missed: set[str], traces: Sequence[_Trace]) -> bool:
        """Whether a memory may hold one of the `missed` turns in words that overlap cannot follow.

        It takes an untraced memory, and either many like it or the reference answer in it.
        """
        if not missed:
            return False
        rewritten = [trace for trace in traces if not (trace.quoted or trace.cited)]
        untraced = list(filter(self._is_untraced, rewritten))
        suspects = [t for t in untraced if t.possible is None or t.possible & missed]
        if not suspects:
            return False
        answer = self._terms(question.reference)
        answers = bool(answer) and any(answer <= self._terms(trace.text) for trace in suspects)
        return answers or len(untraced) > MOST_UNTRACED * len(rewritten)

    def _overlaps_no_turn(self, trace: _Trace) -> bool:
        held = self._terms(trace.text)
        shared = Counter(chain.from_iterable(self._turns_with.get(term, ()) for term in held))
        return not any(
            count >= max(FEWEST_SHARED, OVERLAP * min(size, len(held)))
            and (trace.possible is None or turn in trace.possible)
            for (turn, size), count in shared.items()
        )

    @cached_property
    def _turns_with(self) -> dict[str, list[tuple[str, int]]]:
        """For each term, the turns that have it and how many terms each of them has."""
        index = defaultdict(list)
        for id, (turn, _) in self._turns.items():
            own = self._content_words(turn.text)
            entry = id, len(own)
            for term in own:
                index[term].append(entry)
        return index

    def _wanted(self, question: Question) -> set[str]:
        return {turn for turn in question.evidence if turn in self._turns}

    def _covered(self, wanted: set[str], quoted: set[str], traces: Sequence[_Trace]) -> set[str]:
        """The wanted turns that are quoted, cited, or overlapped by a memory that may hold them."""
        if not (rest := wanted - quoted):
            return quoted
        cited = rest & _union(traces, "cited")
        vague = [trace for trace in traces if trace.possible is None or trace.possible]
        covered = quoted | cited
        for turn in rest - cited:
            if self._overlaps(turn, [t for t in vague if t.possible is None or turn in t.possible]):
                covered.add(turn)
        return covered

    def _overlaps(self, turn: str, traces: Sequence[_Trace]) -> bool:
        wanted = self._terms(self._turns[turn][0].text) if traces else frozenset()
        fewest = max(1, min(FEWEST_SHARED, len(wanted)))
        for trace in traces:
            held = self._terms(trace.text)
            shared = len(wanted & held)
            if shared >= fewest and shared >= OVERLAP * min(len(wanted), len(held)):
                return True
        return False

    def _content_words(self, text: str) -> frozenset[str]:
        """The speakers' names are left out: nearly every memory holds one."""
        return frozenset(terms(text)) - self._names

    def _trace_cut(self, rest: Sequence[Memory], context: Context) -> _Trace:
        """The last line of the context. Its source ids prove nothing: that part may be cut off."""
        line = context.text.rpartition("\n")[2]
        if not rest:
            return self._follow(Memory(line))
        prefix = len(render(rest[0])) - len(one_line(rest[0].text))
        trace = self._follow(replace(rest[0], text=line[prefix:]))
        # What is left of one turn can read like another, such as "No" of "No way".
        quoted = trace.quoted & self._trace(rest[0]).quoted
        return replace(
            trace,
            quoted=quoted,
            cited=frozenset(),
            possible=None if trace.possible is None else trace.possible | trace.cited,
            sessions=frozenset(self._turns[turn][1].id for turn in quoted),
        )

    def _follow(self, memory: Memory) -> _Trace:
        named = self._turns.keys() & memory.source_ids
        sessions = (self._turns_of.keys() & memory.source_ids) - named
        possible = {turn for session in sessions for turn in self._turns_of[session]}
        for session in {self._turns[turn][1].id for turn in named}:
            sessions.add(session)
            # Naming every turn of a chat session says no more than naming the session.
            if len(turns := self._turns_of[session]) > 2 and turns <= named:
                possible |= turns
        quoted = {
            turn
            for text in self._quotations(one_line(memory.text))
            for turn in self._tell_apart(self._by_text[text], memory, named | possible)
        }
        return _Trace(
            memory.text,
            quoted=frozenset(quoted),
            cited=frozenset(named - possible),
            possible=frozenset(possible) if sessions else None,
            sessions=frozenset(sessions | {self._turns[turn][1].id for turn in quoted}),
        )

    def _quotations(self, text: str) -> Iterator[str]:
        """The whole turns in `text`, left to right and longest first."""
        if text in self._by_text:
            yield text
            return
        position = last_end = 0
        while word := _WORD_START.search(text, position):
            start = word.start()
            candidates = self._by_start.get(text[start : start + ANCHOR], [])
            if start <= last_end + 1 or text[max(0, start - 2) : start].rstrip().endswith(
                _PREFIX_ENDS
            ):
                candidates = candidates + self._by_start.get(text[start], [])
            position = start + 1
            for turn in candidates:
                end = start + len(turn)
                if text.startswith(turn, start) and not _INSIDE_WORD.match(text, end):
                    yield turn
                    position = last_end = end
                    break

    def _tell_apart(self, twins: set[str], memory: Memory, sources: set[str]) -> set[str]:
        """Of turns with the same text, those that the memory's ids, date and speaker point to."""
        if len(twins) > 1:
            twins = twins & sources or twins
            twins = {turn for turn in twins if self._turns[turn][1].date == memory.date} or twins
            twins = {t for t in twins if self._turns[t][0].speaker == memory.speaker} or twins
        return twins


def _union(traces: Sequence[_Trace], field: str) -> set[str]:
    return set().union(*map(attrgetter(field), traces))


def _rank(turn: str, traces: Sequence[_Trace]) -> int:
    return next(rank for rank, trace in enumerate(traces, 1) if turn in trace.quoted)


def _share(part: set[str], whole: set[str]) -> float | None:
    return len(part) / len(whole) if whole else None
