"""BEAM (Tavakoli et al., 2025): conversations of up to ten million tokens, scored by a rubric.

It comes as the hub's Parquet files, or as the repository's folder for each conversation. Both give
records with the hub's `conversation_id`, `chat` and `probing_questions`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import InputError
from ...core.records import ChatSession, Conversation, Question, Turn
from ...core.text import open_bytes
from ..io.dates import Dates
from ..io.fields import InputRow
from ..io.jsonfile import read_json, read_literal, read_object, with_rows
from .benchmark import ANSWERABLE_UNSHOWN, OVERALL, Benchmark, Layout, role_and_text

# The hub's other columns are the generator's notes, which give answers away.
COLUMNS = ("conversation_id", "chat", "probing_questions")
# The official runner prefers the shortened chat, and this is how its name is spelt.
_CHATS = ("chat_trunecated.json", "chat.json")
_QUESTIONS = "probing_questions/probing_questions.json"
# Each ability has its own name for the reference.
_REFERENCE = ("answer", "ideal_response", "ideal_answer", "ideal_summary", "expected_compliance")


def _records(files: Sequence[Path]) -> Iterator[InputRow]:
    """A conversation's chat comes before its questions."""
    chat: list[InputRow] = []
    for path in files:
        if _is_parquet(path):
            yield from _parquet_rows(path)
        elif path.name.startswith(_CHATS):
            chat = list(read_json(path))
        else:
            values = (path.parent.parent.resolve().name, chat, read_object(path))
            yield InputRow(str(path.parent.parent), dict(zip(COLUMNS, values, strict=True)))
            chat = []


def _in(path: Path) -> list[Path]:
    """The files of a size or a conversation, or none if they are not BEAM's."""
    if not path.is_dir():
        return [path] if _is_parquet(path) else []
    if own := _of_conversation(path):
        return own
    folders = (each for each in path.iterdir() if each.is_dir() and each.name.isdecimal())
    numbered = {each: _of_conversation(each) for each in sorted(folders, key=lambda f: int(f.name))}
    if any(numbered.values()):
        if empty := next((each for each, files in numbered.items() if not files), None):
            raise InputError(f"{empty} has no {_QUESTIONS}. Restore it, or move the folder away.")
        return [file for files in numbered.values() for file in files]
    if deeper := min(path.glob(f"*/*/{_QUESTIONS}*"), default=None):
        raise InputError(f"{path} holds BEAM by size. Name one, such as {deeper.parents[2]}.")
    return list(filter(_is_parquet, sorted(path.glob("[!.]*.parquet"))))


def _of_conversation(folder: Path) -> list[Path]:
    """Its chat and then its questions. Questions alone serve to score imported answers."""

    def first(*names: str) -> list[Path]:
        paths = (folder / f"{name}{ending}" for name in names for ending in ("", ".gz"))
        return [path for path in paths if path.is_file()][:1]

    return first(*_CHATS) + questions if (questions := first(_QUESTIONS)) else []


def _is_parquet(path: Path) -> bool:
    with open_bytes(path) as file:
        return file.read(4) == b"PAR1"


def _parquet_rows(path: Path) -> Iterator[InputRow]:
    """One at a time, since a row can hold ten million tokens."""
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            if missing := [name for name in COLUMNS if name not in file.schema_arrow.names]:
                problem = f'{path} has no column "{missing[0]}". Only BEAM is read from Parquet'
                raise InputError(f"{problem}: save other data as JSON or CSV.")
            batches = file.iter_batches(1, columns=COLUMNS, use_threads=False)
            for number, batch in enumerate(batches, 1):
                row = with_rows(batch.to_pylist()[0], f"{path}, row {number}")
                assert isinstance(row, InputRow), "a Parquet row is a dict"
                yield row
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())[:120]
        raise InputError(f"{path}: not readable as Parquet ({cause}). Is it truncated?") from None


def _conversation(record: InputRow, dates: Dates) -> Conversation:
    name = record.id("conversation_id")
    uses: Counter[str] = Counter()
    sessions = tuple(
        _session(f"batch-{number}", messages, dates, uses)
        for number, messages in enumerate(_batches(record.items("chat"), record), 1)
    )
    abilities = read_literal(record, "probing_questions")
    if not isinstance(abilities, InputRow):
        raise record.error('"probing_questions" must hold a list of questions for each ability.')
    asked = [(each, row) for each in sorted(abilities.fields) for row in abilities.rows(each)]
    questions = (_question(f"{name}:{n}", *each, uses) for n, each in enumerate(asked))
    return Conversation(name, sessions, tuple(questions))


def _batches(chat: list[object], record: InputRow) -> Iterator[list[InputRow]]:
    """The messages of each session. The largest size groups its sessions under `plan-N`."""
    for batch in chat:
        if not isinstance(batch, InputRow):
            yield record.as_rows(batch, "chat")
        elif plans := [name for name in batch.fields if name.startswith("plan_")]:
            yield from (each for name in plans for each in _batches(batch.items(name), batch))
        else:
            batch.require("turns")
            yield [row for turn in batch.items("turns") for row in batch.as_rows(turn, "turns")]


def _session(name: str, messages: list[InputRow], dates: Dates, uses: Counter[str]) -> ChatSession:
    """One message of a session carries its date."""
    anchors = (dates.read(row, "time_anchor") for row in messages)
    turns = tuple(_turn(row, uses) for row in messages)
    return ChatSession(name, next(filter(None, anchors), None), turns)


def _turn(row: InputRow, uses: Counter[str]) -> Turn:
    """A few chats begin to count their messages anew. `uses` counts the messages with each id."""
    role, text = role_and_text(row)
    uses[name := row.id("id")] += 1
    own_id = name if uses[name] == 1 else f"{name}#{uses[name]}"
    return Turn(own_id, role, text, "assistant" if role == "assistant" else "user")


def _question(name: str, ability: str, row: InputRow, uses: Counter[str]) -> Question:
    """An id that several messages have is no evidence, since it could mean any of them."""
    rubric = tuple(filter(None, row.texts("rubric")))
    if not rubric:
        raise row.error('"rubric" is missing or empty, and nothing else is scored.')
    return Question(
        name,
        row.text("question", required=True),
        "; ".join(row.texts(*_REFERENCE)) or "; ".join(rubric),
        ability,
        tuple(each for each in _cited(row.get("source_chat_ids"), row) if uses[each] == 1),
        unanswerable=ability == "abstention",
        rubric=rubric,
    )


def _cited(value: object, row: InputRow) -> Iterator[str]:
    """Message ids come as a list, a list of lists, or an object of lists."""
    if isinstance(value, list | InputRow):
        for item in value if isinstance(value, list) else value.fields.values():
            yield from _cited(item, row)
    else:
        yield row.as_text(value, "source_chat_ids")


BEAM = Benchmark(
    format="beam",
    marks=("probing_questions",),
    conversation=_conversation,
    layout=Layout(lambda paths: [file for path in paths for file in _in(path)], _records),
    note="BEAM (Tavakoli et al., 2025), CC BY-SA 4.0.",
    roll_ups=(OVERALL, ANSWERABLE_UNSHOWN),
    headline=(OVERALL,),
    protocol="beam-strict",
    keeps_order=True,
    unused=("*",),
)
