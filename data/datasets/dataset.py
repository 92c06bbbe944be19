"""Opening a dataset by name or path, and the checks that hold for every format."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from pathlib import Path

from ...core.errors import InputError, log, suggest
from ...core.records import Conversation, Question
from ...core.remedy import ChooseFrom, Message
from ...core.text import at_home
from ..io.dates import Dates, as_shown, oldest_first
from ..io.downloads import Pin, fetch, fetch_folder
from ..io.fields import Ignored, InputRow, quoted
from ..io.files import data_files, kind_of, read_objects, sha256_of, sha256_of_all
from .benchmark import BENCHMARKS, Benchmark, load_benchmark, named_datasets, prompt_speakers
from .own_format import read_conversations, with_sibling


def open_dataset(name_or_path: str) -> "Dataset":
    """A named dataset, a file, a folder of files, or `turns.csv,questions.csv`."""
    if source := named_datasets().get(name_or_path):
        pins = [Pin(url, sha256, url.rpartition("/")[2]) for url, sha256 in source.files.items()]
        files = fetch_folder(pins[0], source.folder) if source.folder else list(map(fetch, pins))
        files = files or _files(Path(__file__).parents[1] / name_or_path)
        return Dataset(name_or_path, files, source.benchmark, list(source.files.values()))
    paths = _paths(name_or_path)
    name = ",".join(path.absolute().name for path in paths)
    for benchmark in BENCHMARKS:
        if (layout := load_benchmark(benchmark).layout) and (files := layout.find(paths)):
            return Dataset(name, files, benchmark)
    return Dataset(name, [file for path in paths for file in _files(path)])


def _paths(text: str) -> list[Path]:
    """The files or folders that the name of a user's dataset stands for."""
    for names in ([text], text.split(",")):
        paths = [at_home(name.strip()) for name in names if name.strip()]
        if not (missing := [path for path in paths if not os.path.exists(path)]) and paths:  # noqa: PTH110
            return paths
    names = list(named_datasets())
    hint = suggest(text, names) or Message(" ", ChooseFrom("datasets", tuple(names)))
    raise InputError(f'"{missing[0] if missing else text}" is not a file or a named dataset.', hint)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := data_files(path)):
        raise InputError(f"{path} holds no JSON, JSONL, CSV or xlsx file.")
    return files


class Dataset:
    """Opening one reads its first record. The rest is checked as `conversations` reaches it.

    The `benchmark` and the files' `hashes` are given where they are known.
    """

    def __init__(
        self, name: str, files: Sequence[Path], benchmark: str = "", hashes: Sequence[str] = ()
    ) -> None:
        self.name, self._hashes = name, hashes
        self._layout = load_benchmark(benchmark).layout if benchmark else None
        self._marks = {each: load_benchmark(each).marks for each in BENCHMARKS}
        tables = [] if benchmark else [path for path in files if kind_of(path) != "json"]
        self._documents = [path for path in files if path not in tables]
        tables = with_sibling(tables) if tables else []
        self._from_tables = read_conversations(tables)
        self.files = [*self._documents, *tables]
        recognised, note = (benchmark, "") if self._layout else self._recognise()
        self.benchmark_name = benchmark or recognised
        self.benchmark = load_benchmark(self.benchmark_name)
        self.format, self.note = self.benchmark.format, self.benchmark.note or note
        self.dates = Dates(self._records)
        # What reading has left out so far: the number of system prompts, and fields.
        self._prompts_left_out = 0
        self._ignored = Ignored(*self.benchmark.unused)

    @cached_property
    def sha256(self) -> str:
        return sha256_of_all(self._hashes or [sha256_of(path) for path in self.files])

    def conversations(self, *, need_history: bool = True) -> Iterator[Conversation]:
        """In file order, one at a time. Only scoring given answers can do without a history."""
        self._prompts_left_out = 0
        conversation_places: dict[str, str] = {}
        question_places: dict[str, str] = {}
        for record in self._records():
            written = self.benchmark.conversation(record, self.dates)
            history = _History(written, record, self.benchmark)
            self._prompts_left_out += len(history.prompts)
            self._ignored.note(record)
            record.claim("conversation", written.id, conversation_places)
            if need_history and not history.sessions:
                raise record.error(
                    f"{quoted(written.id)} has no history for a system to remember. "
                    "Questions alone serve only to score answers with memtrial import."
                )
            field, questions = self.benchmark.questions_field, []
            rows = record.rows(field) if field else repeat(record)
            for question, row in zip(written.questions, rows, strict=False):
                row.claim("question", question.id, question_places)
                questions.append(history.checked(question, row))
            yield replace(written, sessions=tuple(history.sessions), questions=tuple(questions))
        if not question_places:
            raise InputError(f"{self.files[0]}: the dataset has no questions.")

    def report_left_out(self) -> None:
        """Once it has been read, say what was left out, and refuse a misspelt field."""
        self._ignored.report(self.name)
        if self._prompts_left_out:
            message = "%s: system and developer prompts were left out (%d). No system sees them."
            log.warning(message, self.name, self._prompts_left_out)

    def _recognise(self) -> tuple[str, str]:
        """The benchmark that the first record fits best, and that record's note."""
        if (first := next(self._records(), None)) is None:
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

    def _records(self) -> Iterator[InputRow]:
        if self._layout:
            yield from self._layout.records(self.files)
            return
        for path in self._documents:
            yield from read_objects(path, sum(self._marks.values(), ()))
        yield from self._from_tables


class _History:
    """What systems see of a conversation: its sessions by date, without prompts and empty turns."""

    def __init__(self, written: Conversation, record: InputRow, benchmark: Benchmark) -> None:
        every = [turn for session in written.sessions for turn in session.turns]
        speakers = [[turn.speaker for turn in session.turns] for session in written.sessions]
        names = () if benchmark.keeps_prompts else prompt_speakers(speakers)
        self.prompts = {turn.id for turn in every if turn.speaker.lower() in names}
        self._written = [turn.id for turn in every]
        self.sessions = [
            replace(session, date=as_shown(session.date), turns=turns)
            for session in oldest_first(
                written.sessions, lambda each: None if benchmark.keeps_order else each.date
            )
            if (turns := tuple(t for t in session.turns if t.text and t.id not in self.prompts))
        ]
        self._places: dict[str, int] = {}
        for place, turn in enumerate(turn for session in self.sessions for turn in session.turns):
            if self._places.setdefault(turn.id, place) != place:
                raise record.error(f"two turns have the id {quoted(turn.id)}.")

    def checked(self, question: Question, row: InputRow) -> Question:
        """The question with only the evidence that systems see, and a cut-off at such a turn."""
        if cited := self.prompts.intersection(question.evidence):
            raise row.error(
                f"question {quoted(question.id)} has the evidence {quoted(min(cited))}, a system "
                "prompt, which no system sees. Give that turn another speaker."
            )
        evidence = tuple(dict.fromkeys(turn for turn in question.evidence if turn in self._places))
        question = replace(question, date=as_shown(question.date), evidence=evidence)
        if (after := question.after) is None:
            return question
        asked = f"question {quoted(question.id)} is asked after {quoted(after)}"
        if after not in self._written:
            raise row.error(f"{asked}, but its conversation has no such turn.")
        earlier = self._written[self._written.index(after) :: -1]
        if (after := next((turn for turn in earlier if turn in self._places), None)) is None:
            raise row.error(f"{asked}, when nothing has been said yet. Name a later turn.")
        if later := [turn for turn in evidence if self._places[turn] > self._places[after]]:
            raise row.error(
                f"{asked}, but its evidence {quoted(later[0])} comes later, so no system could "
                "know the answer. Correct one of the two."
            )
        return replace(question, after=after)


def history_until(conversation: Conversation, after: str | None) -> Conversation:
    """The conversation up to and with that turn. None stands for its end."""
    for s, session in enumerate(conversation.sessions if after else ()):
        for t, turn in enumerate(session.turns, 1):
            if turn.id == after:
                last = replace(session, turns=session.turns[:t])
                return replace(conversation, sessions=(*conversation.sessions[:s], last))
    return conversation
