"""A dataset: its files, their format, and the checks that hold for every format."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

from ...core.errors import InputError
from ...core.records import Conversation
from ..io.dates import Dates, dates_in
from ..io.fields import Row, quoted
from ..io.files import kind_of, sha256_of
from ..io.ignored import Ignored
from ..io.reading import read_objects
from ..speakers import prompt_turns
from .benchmark import Layout
from .cut_offs import with_cut_off
from .own.two_tables import read_conversations, with_sibling
from .registry import BENCHMARKS, load_benchmark

log = logging.getLogger("memtrial")


class Dataset:
    """Opening one reads its first record. The rest is checked as `conversations` reaches it.

    `hashes` are those of the files, if they are known. A `layout` of the benchmark reads them.
    """

    def __init__(
        self,
        name: str,
        files: Sequence[Path],
        benchmark: str = "",
        hashes: Sequence[str] = (),
        layout: Layout | None = None,
    ) -> None:
        self.name, self._hashes, self._layout = name, hashes, layout
        self._marks = {each: load_benchmark(each).marks for each in BENCHMARKS}
        tables = [] if layout else [path for path in files if kind_of(path) != "json"]
        self._documents = [path for path in files if path not in tables]
        tables = with_sibling(tables) if tables else []
        self._from_tables = read_conversations(tables)
        self.files = [*self._documents, *tables]
        recognised, note = (benchmark, "") if layout else self._recognise()
        self.benchmark_name = benchmark or recognised
        self.benchmark = load_benchmark(self.benchmark_name)
        self.format = self.benchmark.format
        self.note = self.benchmark.note or note
        self.dates = Dates(lambda: (date for each in self._records() for date in dates_in(each)))
        # What reading has left out so far: the number of system prompts, and fields.
        self.prompts = 0
        self._ignored = Ignored(*self.benchmark.unused)

    @cached_property
    def sha256(self) -> str:
        """Of the file; for several, of their hashes in order."""
        hashes = self._hashes or [sha256_of(path) for path in self.files]
        return (
            hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()
        )

    def conversations(self, *, need_history: bool = True) -> Iterator[Conversation]:
        """In file order, one at a time. Only scoring given answers can do without a history."""
        return (conversation for _, conversation in self.with_records(need_history=need_history))

    def with_records(self, *, need_history: bool = True) -> Iterator[tuple[Row, Conversation]]:
        """Each conversation with the record that it was read from."""
        self.prompts = 0
        conversation_places: dict[str, str] = {}
        question_places: dict[str, str] = {}
        for record in self._records():
            conversation = self.benchmark.conversation(record, self.dates)
            prompts = set() if self.benchmark.keeps_prompts else prompt_turns(conversation)
            conversation = _tidy(conversation, record, prompts, self.benchmark.keeps_order)
            self.prompts += len(prompts)
            self._ignored.note(record)
            record.claim("conversation", conversation.id, conversation_places)
            rows = record.rows(field) if (field := self.benchmark.questions_field) else []
            for number, question in enumerate(conversation.questions):
                (rows[number] if rows else record).claim("question", question.id, question_places)
            if need_history and not conversation.sessions:
                raise record.error(
                    f"{quoted(conversation.id)} has no history for a system to remember. "
                    "Questions alone serve only to score answers with memtrial import."
                )
            yield record, conversation
        if not question_places:
            raise InputError(f"{self.files[0]}: the dataset has no questions.")

    def report_left_out(self) -> None:
        """Once it has been read, say what was left out, and refuse a misspelt field."""
        self._ignored.report(self.name)
        if self.prompts:
            message = "%s: system and developer prompts were left out (%d). No system sees them."
            log.warning(message, self.name, self.prompts)

    def _recognise(self) -> tuple[str, str]:
        """The benchmark that the first record fits best, and that record's note."""
        first = next(self._records(), None)
        if first is None:
            raise InputError(f"{self.files[0]} holds no conversations.")
        fits = {each: sum(map(first.has, marks)) for each, marks in self._marks.items()}
        if not any(fits.values()):
            raise first.error(
                'not a dataset. Expected conversations with "id", "sessions" and "questions", '
                "or a file of a benchmark in memtrial list datasets. "
                "To write questions for a chat log, use memtrial generate."
            )
        best = max(fits, key=fits.__getitem__)
        return best, "" if load_benchmark(best).note else first.text("note")

    def _records(self) -> Iterator[Row]:
        if self._layout:
            yield from self._layout.records(self.files)
            return
        for path in self._documents:
            yield from read_objects(path, sum(self._marks.values(), ()))
        yield from self._from_tables


def _tidy(
    conversation: Conversation, record: Row, prompts: set[str], keeps_order: bool
) -> Conversation:
    """Without prompts, empty turns and empty sessions, oldest first, and with evidence once."""
    for question in conversation.questions:
        if cited := sorted(prompts.intersection(question.evidence)):
            raise record.error(
                f"question {quoted(question.id)} has the evidence {quoted(cited[0])}, a system "
                "prompt, which no system sees. Give that turn another speaker."
            )
    dated = []
    date = datetime.min
    turn_ids: set[str] = set()
    for session in conversation.sessions:
        # A session without a date stays behind the one before it.
        date = date if keeps_order else session.date or date
        if turns := tuple(turn for turn in session.turns if turn.text and turn.id not in prompts):
            dated.append((date, replace(session, turns=turns)))
        for turn in turns:
            if turn.id in turn_ids:
                raise record.error(f"two turns have the id {quoted(turn.id)}.")
            turn_ids.add(turn.id)
    sessions = tuple(session for _, session in sorted(dated, key=lambda pair: pair[0]))
    written = [turn.id for session in conversation.sessions for turn in session.turns]
    places = {turn.id: n for n, turn in enumerate(t for each in sessions for t in each.turns)}
    questions = (
        replace(each, evidence=tuple(dict.fromkeys(t for t in each.evidence if t in turn_ids)))
        for each in conversation.questions
    )
    placed = tuple(with_cut_off(each, written, places, record) for each in questions)
    return Conversation(conversation.id, sessions, placed)
