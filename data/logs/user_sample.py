"""Opening logs: their files, their users, and a seeded sample of those."""

import pickle
import re
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...core.context import count_tokens
from ...core.digest import digest
from ...core.errors import InputError
from ...core.records import Conversation
from ...core.remedy import Message, Option
from ...core.text import at_home, some, storable
from ..datasets import Dataset, open_dataset
from ..datasets.benchmark import BENCHMARKS, load_benchmark, named_datasets
from ..io.dates import instant
from ..io.fields import quoted
from ..io.files import data_files
from .log_file import EXPECTED, STEPS, LogFile
from .messages import Chat, ChatMessage, LogOptions
from .sessions import SessionBuilder

NO_USER = "records that name no user"
TOO_FEW_SESSIONS = "users with too few sessions"
TOO_OLD = Message("older records beyond ", Option("--max-history"))
_SQL = {path.stem: path.read_text() for path in Path(__file__).parent.glob("sql/*.sql")}


class LogContents(BaseModel):
    """`records` and `users` are of the whole log, and the other figures of the sample."""

    records: Counter[str] = Counter()
    names_users: bool = True
    users: int = 0
    conversations: int = 0
    sessions: int = 0
    undated_sessions: int = 0
    turns: int = 0
    tokens: int = 0
    first_date: datetime | None = None
    last_date: datetime | None = None
    left_out: dict[str, int] = {}
    files_left_out: list[str] = []

    def add(self, conversation: Conversation) -> None:
        dates = [session.date for session in conversation.sessions if session.date]
        texts = [turn.text for session in conversation.sessions for turn in session.turns]
        self.conversations += 1
        self.sessions += len(conversation.sessions)
        self.undated_sessions += len(conversation.sessions) - len(dates)
        self.turns += len(texts)
        self.tokens += sum(map(count_tokens, texts))
        dates += filter(None, (self.first_date, self.last_date))
        self.first_date, self.last_date = min(dates, default=None), max(dates, default=None)


@contextmanager
def open_logs(sources: Sequence[str], options: LogOptions) -> Iterator["Logs"]:
    """Every record is read and checked here. A source is a file, a folder or a dataset."""
    # SQLite's own temporary database leaves no file behind, even if the process dies.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        try:
            logs = Logs(database, sources, options)
        except sqlite3.OperationalError as error:
            raise InputError(
                f"The logs could not be sorted in a temporary file ({error}). "
                "Set TMPDIR to a folder with as much room as the logs take."
            ) from None
        yield logs


class Logs:
    """The chats are on disk, so that they can be taken by user however large the log is.

    `users` are the sample. `notes` are the credits of the datasets among the sources.
    """

    def __init__(
        self, database: sqlite3.Connection, sources: Sequence[str], options: LogOptions
    ) -> None:
        self._database, self._lock, self._options = database, threading.Lock(), options
        self._left_out: Counter[str] = Counter()
        self._folders: dict[str, list[Path]] = {}
        self.notes: dict[str, None] = {}
        self.found = LogContents()
        database.executescript(_SQL["tables"])
        unknown: dict[str, str] = {}
        for source in self._open(sources):
            if isinstance(source, Dataset):
                self._add(self._chats_of(source), source.name)
                self.notes[source.note] = None
            else:
                self._add(source.chats(), source.owner)
                self.found.records += source.shapes
                unknown |= source.unknown
                self.notes |= source.notes
        self.users = self._take_sample(some(sources, 3), unknown.values())
        self.found.left_out = dict((+self._left_out).most_common())

    def conversation(self, user: str) -> Conversation:
        return self._history(user).conversation(user)

    def _open(self, names: Sequence[str]) -> Iterable[LogFile | Dataset]:
        """A file that is named twice is read once."""
        found: dict[object, LogFile | Dataset] = {}
        for name in names:
            path = at_home(name)
            is_file = name not in named_datasets() and path.exists()
            if is_file and path.suffix.lower() == ".zip":
                raise InputError(f"{path} is an archive. Unpack it, and name the folder.")
            paths = [] if not is_file else data_files(path) if path.is_dir() else [path]
            files = list(map(self._file, paths))
            if logs := list(filter(_is_log, files)):
                self.found.files_left_out += [str(file.path) for file in files if file not in logs]
                found |= {file.path.resolve(): file for file in logs}
            else:
                found[name] = _dataset_instead(name, files[0]) if files else open_dataset(name)
        return found.values()

    def _file(self, path: Path) -> LogFile:
        # ChatGPT splits a large export into conversations-000.json and so on.
        owner = storable(re.sub(r"-\d{3}$", "", path.name.partition(".")[0])) or "user"
        folders = self._folders.setdefault(owner, [])
        if (folder := path.resolve().parent) not in folders:
            folders.append(folder)
        owner += f"-{folders.index(folder) + 1}" * (folder != folders[0])
        return LogFile(path, owner, self._options, self._left_out)

    def _chats_of(self, dataset: Dataset) -> Iterator[Chat]:
        for conversation in dataset.conversations():
            self.found.records["conversations"] += 1
            for number, session in enumerate(conversation.sessions):
                turns = session.turns
                said = [ChatMessage(t.speaker, t.text, t.role == "assistant") for t in turns]
                yield Chat("turns", conversation.id, f"{dataset.name} {number}", session.date, said)

    def _add(self, chats: Iterable[Chat], file: str) -> None:
        """An undated chat is put in order as if it had the date of the one before it."""
        at = datetime.min
        for chat in chats:
            at, user = chat.date or at, "user" if self._options.one_user else chat.user
            alone = user or chat.session or (file if chat.kind == "turns" else self._opening(chat))
            about = (user, chat.session, alone, instant(at), chat.id, chat.inner)
            self._database.execute("INSERT INTO chats VALUES (?, ?, ?, ?, ?, ?)", about)
            self._database.execute("INSERT INTO contents VALUES (?)", [pickle.dumps(chat)])

    def _opening(self, chat: Chat) -> str:
        """A digest of the chat up to its last reply. Each of its beginnings is noted too."""
        asked = chat.messages[: -1 if chat.messages[-1].from_assistant else None] or chat.messages
        steps = [*accumulate((each.text for each in asked), digest, initial="")][1:]
        name = f"chat-{steps[-1][:12]}"
        self._database.executemany(_SQL["note_opening"], [(s, len(steps), name) for s in steps])
        return steps[-1]

    def _take_sample(self, where: str, unknown_shapes: Iterable[str]) -> list[str]:
        """The users' order depends on the seed alone, so a larger sample holds a smaller one."""
        options, found, sample = self._options, self.found, []
        self._database.executescript(_SQL["name_users"])
        [(calls, named, nameless, users, has_sessions)] = self._query("SELECT * FROM figures")
        self._left_out.update({STEPS: calls, NO_USER: nameless})
        found.users, found.names_users = users, bool(named)
        if not users:
            shapes = "".join(f"The {shape}. " for shape in unknown_shapes)
            raise InputError(f"{where}: no chat was found in it. {shapes}", EXPECTED)
        _require_found(where, "user", options.user_field, named)
        _require_found(where, "session", options.session_field, has_sessions)
        self._database.create_function("lot", 1, lambda user: digest(options.seed, user))
        shuffled = "SELECT user FROM (SELECT DISTINCT user FROM chats) ORDER BY lot(user)"
        for (user,) in self._database.execute(shuffled):
            conversation = (history := self._history(user)).conversation(user)
            if len(conversation.sessions) < options.min_sessions:
                self._left_out[TOO_FEW_SESSIONS] += 1
                continue
            self._left_out += history.left_out
            found.add(conversation)
            sample.append(user)
            if len(sample) == options.users:
                break
        if not sample:
            problem = f"{where}: no user has {options.min_sessions} sessions. Lower "
            other = ", or name the user's field with "
            raise InputError(problem, Option("--min-sessions"), other, Option("--user-field"), ".")
        _require_found(where, "date", options.date_field, found.first_date)
        return sorted(sample)

    def _history(self, user: str) -> SessionBuilder:
        """The user's latest chats, as many as hold `max_history` tokens of different texts."""
        newest_first = "SELECT rowid FROM chats WHERE user = ? ORDER BY at DESC, rowid DESC"
        rows = [row for (row,) in self._query(newest_first, user)]
        seen: set[int] = set()
        kept = tokens = 0
        for row in rows:
            texts = {message.text for message in self._chat(row).messages}
            tokens += sum(count_tokens(text) for text in texts if hash(text) not in seen) or 1
            if tokens > self._options.max_history and kept:
                break
            seen.update(map(hash, texts))
            kept += 1
        history = SessionBuilder()
        history.left_out[TOO_OLD] = len(rows) - kept
        for row in reversed(rows[:kept]):
            history.add(self._chat(row))
        return history

    def _chat(self, row: int) -> Any:
        return pickle.loads(self._query("SELECT chat FROM contents WHERE rowid = ?", row)[0][0])

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()


def _is_log(file: LogFile) -> bool:
    """Its first record has a log's shape, and not that of a benchmark other than memtrial's own."""
    if not ((first := next(file.records(), None)) and file.shape_of(first)):
        return False
    marks = (load_benchmark(name).marks for name in BENCHMARKS if name != "own")
    return not any(each and all(map(first.has, each)) for each in marks)


def _dataset_instead(name: str, file: LogFile) -> Dataset:
    if not (first := next(file.records(), None)) and file.table():
        raise InputError(f"{file.path} has a header, but no rows.")
    with suppress(InputError):
        if (dataset := open_dataset(name)).benchmark_name != "own":
            return dataset
    raise InputError(f"{first.place if first else name}: not a chat log. ", EXPECTED)


def _require_found(where: str, what: str, path: str | None, found: object) -> None:
    if path and not found:
        raise InputError(
            f"{where}: no record has anything in the field {quoted(path)}. Correct ",
            Option(f"--{what}-field"),
            ". A field within another is written as metadata.name.",
        )
