"""Whatever a file holds, reading it gives a result or an InputError."""

import copy
import json
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memtrial.core.errors import InputError
from memtrial.data.harness_results import FileToImport, read_results
from memtrial.data.io.dates import Dates
from memtrial.data.io.fields import InputRow
from tests.data.datasets.test_locomo import sample
from tests.data.datasets.test_longmemeval import RECORD
from tests.data.samples import QUESTIONS, TURNS, as_csv, conversations, read, save, save_workbook

TEXT = st.text(st.characters(exclude_categories=()), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
SCRAPS = st.binary(max_size=4) | st.sampled_from(
    [b'"', b"\n", b"\r", b",", b"\\", b"[", b"}", b"\0", b"1e999999999999999999999", b"9" * 5000]
)
ANSWERS = [{"question_id": "q1", "run": 1, "hypothesis": "x", "score": 1, "error_type": None}]
CONTEXTS = [{"question_id": "q1", "context": ["x", {"text": "y"}]}]


def read_dataset(path):
    for conversation in read(path):
        turns = [turn for session in conversation.sessions for turn in session.turns]
        ids = {turn.id for turn in turns}
        assert len(ids) == len(turns)
        assert all(set(question.evidence) <= ids for question in conversation.questions)
        assert all(turn.text.encode() and turn.id.encode() for turn in turns)


def read_answers(path):
    for entry in read_results(FileToImport(path, ""), keep_scores=True)[1]:
        assert entry.error_type or 0 <= entry.score <= 1


def read_contexts(path):
    assert all(row.run >= 1 for row in read_results(FileToImport(path, ""), keep_scores=False)[1])


READERS = {
    "own": (conversations(), read_dataset),
    "locomo": (sample(answer="x", evidence=["D2:1"]), read_dataset),
    "longmemeval": ([RECORD], read_dataset),
    "answers": (ANSWERS, read_answers),
    "contexts": (CONTEXTS, read_contexts),
}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("kind", READERS)
@given(place=st.integers(0, 999), value=VALUES, remove=st.booleans())
def test_any_value_in_any_field(kind, place, value, remove):
    records, reader = copy.deepcopy(READERS[kind])
    parent, key = (found := list(places(records)))[place % len(found)]
    parent[key] = value
    if remove and value is None:
        del parent[key]
    with suppress(InputError):
        reader(save("file", records))


@pytest.mark.parametrize("kind", ["json", "csv", "xlsx", "answers"])
@given(place=st.integers(0, 9999), cut=st.sampled_from([0, 1, 9999]), scrap=SCRAPS)
def test_damage_anywhere_in_a_file(workbook, kind, place, cut, scrap):
    content = {
        "json": json.dumps(conversations()).encode(),
        "csv": as_csv(TURNS).encode(),
        "xlsx": workbook,
        "answers": b"question_id,run,hypothesis,score\nq1,1,x,0.5\n",
    }[kind]
    place %= len(content)
    save("questions.csv", as_csv(QUESTIONS))
    path = save("file", content[:place] + scrap + content[place + cut :])
    with suppress(InputError):
        (read_answers if kind == "answers" else read_dataset)(path)


@pytest.fixture(scope="module")
def workbook(tmp_path_factory):
    path = tmp_path_factory.mktemp("book") / "book.xlsx"
    return save_workbook(path, turns=TURNS, questions=QUESTIONS).read_bytes()


PARTS = [*"0123456789/-.:+ TZ", "2023", "99", "May", "pm", "(Tue)", "UTC", "٣", "²", "1e400", "h"]


@given(st.lists(st.sampled_from(PARTS), min_size=1).map("".join) | st.text(min_size=1))
def test_any_text_as_a_date(text):
    with suppress(InputError):
        assert Dates().parse(text, InputRow("here", {})).tzinfo is None


@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%B %d, %Y"]),
)
def test_a_date_is_read_rightly_or_called_ambiguous(moment, spelling):
    try:
        found = Dates().parse(moment.strftime(f"{spelling} %H:%M"), InputRow("here", {}))
    except InputError:
        assert moment.day <= 12
        assert spelling.startswith(("%d", "%m"))
    else:
        assert found == moment.replace(second=0, microsecond=0)
