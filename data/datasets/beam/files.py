"""BEAM's two layouts: the hub's Parquet files, and the repository's folder for each conversation.

Both give records with the hub's `conversation_id`, `chat` and `probing_questions`.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ....core.errors import InputError
from ....core.text import open_bytes
from ...io.fields import Row
from ...io.jsonfile import read_json
from ...literals import with_rows

# The hub's other columns are the generator's notes, which give answers away.
COLUMNS = ("conversation_id", "chat", "probing_questions")
# The official runner prefers the shortened chat, and this is how its name is spelt.
_CHATS = ("chat_trunecated.json", "chat.json")
_QUESTIONS = "probing_questions/probing_questions.json"


def find(paths: Sequence[Path]) -> list[Path]:
    """The files among these files and folders, or none if they are not BEAM's."""
    return [file for path in paths for file in _in(path)]


def records(files: Sequence[Path]) -> Iterator[Row]:
    for folder, own in groupby(files, _conversation_folder):
        if folder is None:
            yield from (row for path in own for row in _parquet_rows(path))
            continue
        *chats, questions = own
        if len(found := list(read_json(questions))) != 1:
            raise InputError(f"{questions}: expected one object, with a list for each ability.")
        chat = [batch for path in chats for batch in read_json(path)]
        values = (folder.resolve().name, chat, found[0])
        yield Row(str(folder), dict(zip(COLUMNS, values, strict=True)))


def _in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if _is_parquet(path) else []
    if own := _of_conversation(path):
        return own
    folders = sorted((each for each in path.iterdir() if each.is_dir()), key=_by_number)
    numbered = {each: _of_conversation(each) for each in folders if each.name.isdecimal()}
    if any(numbered.values()):
        if empty := next((each for each, files in numbered.items() if not files), None):
            raise InputError(f"{empty} has no {_QUESTIONS}. Restore it, or move the folder away.")
        return [file for files in numbered.values() for file in files]
    if size := next((each for each in folders if any(each.glob(f"*/{_QUESTIONS}*"))), None):
        raise InputError(f"{path} holds BEAM by size. Name one size's folder, such as {size}.")
    return list(filter(_is_parquet, sorted(path.glob("[!.]*.parquet"))))


def _of_conversation(folder: Path) -> list[Path]:
    """Its chat and then its questions. Questions alone serve to score imported answers."""

    def first(*names: str) -> list[Path]:
        paths = (folder / f"{name}{ending}" for name in names for ending in ("", ".gz"))
        return [path for path in paths if path.is_file()][:1]

    return first(*_CHATS) + questions if (questions := first(_QUESTIONS)) else []


def _by_number(folder: Path) -> tuple[int, str]:
    return len(folder.name), folder.name


def _conversation_folder(file: Path) -> Path | None:
    if _is_parquet(file):
        return None
    return file.parent if file.name.startswith("chat") else file.parent.parent


def _is_parquet(path: Path) -> bool:
    with open_bytes(path) as file:
        return file.read(4) == b"PAR1"


def _parquet_rows(path: Path) -> Iterator[Row]:
    """One at a time, since a row can hold ten million tokens."""
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            if missing := [name for name in COLUMNS if name not in file.schema_arrow.names]:
                raise InputError(
                    f'{path} has no column "{missing[0]}". Only BEAM is read from Parquet: save '
                    "other data as JSON or CSV."
                )
            batches = file.iter_batches(1, columns=COLUMNS, use_threads=False)
            for number, batch in enumerate(batches, 1):
                row = with_rows(batch.to_pylist()[0], f"{path}, row {number}")
                assert isinstance(row, Row), "a Parquet row is a dict"
                yield row
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())[:120]
        raise InputError(f"{path}: not readable as Parquet ({cause}). Is it truncated?") from None
